"""How far the run has come, and the learning rate that follows from it."""

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Timer

from mctrain.data.batch import Batch
from mctrain.training.optimizer import OptimConfig


class Schedule(pl.Callback):
    """A run ends at the first of its limits on steps, epochs and time."""

    def __init__(self, config: OptimConfig, epochs: int | None, timer: Timer | None) -> None:
        self.config, self.epochs, self.timer = config, epochs, timer
        self.epoch = 0.0
        self.run_done = 0.0
        self.learning_rate = 0.0
        self.has_stepped = False  # in this process

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: pl.LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        self.has_stepped = True
        if batch.position:
            self.epoch = batch.position.epoch + batch.position.epoch_done
        self.run_done = max(
            trainer.global_step / trainer.max_steps if trainer.max_steps > 0 else 0,
            self.epoch / self.epochs if self.epochs else 0,
            trainer.strategy.broadcast(_time_done(self.timer)) if self.timer else 0,
        )
        self.learning_rate = self.config.learning_rate(trainer.global_step, self.run_done)
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = self.learning_rate * group.get("scale", 1)


def _time_done(timer: Timer) -> float:
    elapsed = timer.time_elapsed()
    return elapsed / (elapsed + (timer.time_remaining() or 0))


def ends_step(trainer: pl.Trainer, batch_idx: int) -> bool:
    """Whether the optimiser steps after this batch."""
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0
