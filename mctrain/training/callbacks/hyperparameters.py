"""Gives a run's settings to its loggers, so that runs can be compared there."""

import msgspec
import pytorch_lightning as pl

from mctrain.training.module import MultiCorpusModule


class Hyperparameters(pl.Callback):
    def on_fit_start(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        settings = msgspec.to_builtins(module.config)
        logger_settings = settings.pop("logger")  # which may hold a password
        if trainer.global_step and logger_settings.get("run_id"):
            return  # MLflow refuses a new value for a parameter of a run that goes on
        for logger in trainer.loggers:
            logger.log_hyperparams(settings)
