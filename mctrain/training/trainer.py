"""Builds Lightning's Trainer from the config: its devices, strategy, loggers and callbacks."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint as CheckpointCallback
from pytorch_lightning.callbacks import ModelCheckpoint, ProgressBar, Timer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.strategies import DDPStrategy, Strategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from mctrain.config.schema import Config
from mctrain.config.targets import build
from mctrain.config.trainer_arguments import FIXED, HARDWARE, check_arguments, limits
from mctrain.errors import UserError
from mctrain.models.checkpoint import Checkpoint, write_checkpoint
from mctrain.models.precision import has_fast_bfloat16
from mctrain.run_files import MODEL_CHECKPOINTS
from mctrain.training.metrics_file import MetricsFile
from mctrain.training.signals import spawns_ranks

Loggers = Logger | Sequence[Logger] | bool | None


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: Checkpoint, path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(checkpoint, Path(path))


class _Trainer(pl.Trainer):
    def _fit_impl(self, *args: Any, **kwargs: Any) -> None:
        """Lightning calls `on_exception` in the process that spawns ranks, but not in those."""
        try:
            super()._fit_impl(*args, **kwargs)
        except BaseException as error:
            if spawns_ranks(self):
                for callback in self.callbacks:  # type: ignore[attr-defined]
                    callback.on_exception(self, self.lightning_module, error)
                self.datamodule.on_exception(error)  # type: ignore[attr-defined]
            raise


def build_trainer(
    config: Config, callbacks: Sequence[pl.Callback] = (), logger: Loggers = None
) -> pl.Trainer:
    """A Trainer with the user's callbacks, and not yet with those of a run folder.

    Args:
        config: The run's settings.
        callbacks: Beside those that the config names.
        logger: In place of the config's, unless it is None or True.
    """
    check_arguments(config.trainer)
    folder = Path(config.run_dir)
    arguments = {name: value for name, value in config.trainer.items() if value is not None}
    arguments |= {"max_epochs": -1, **limits(config.trainer), **FIXED, "default_root_dir": folder}
    named = {f"callbacks.{name}": c for name, c in config.callbacks.items() if c is not None}
    callbacks = [*(build(name, c, pl.Callback) for name, c in named.items()), *callbacks]
    for callback in callbacks:
        if isinstance(callback, ModelCheckpoint) and not callback.dirpath:
            callback.dirpath = str((folder / MODEL_CHECKPOINTS).resolve())  # apart from the run's
    arguments["enable_checkpointing"] = any(isinstance(c, CheckpointCallback) for c in callbacks)
    arguments["enable_progress_bar"] = any(isinstance(c, ProgressBar) for c in callbacks)
    if not config.validation_sets():
        arguments["limit_val_batches"] = 0
    if isinstance(strategy := arguments.get("strategy", "auto"), dict):
        arguments["strategy"] = build("trainer.strategy", strategy, Strategy)
    loggers = _loggers(config, logger)
    try:
        if duration := arguments.pop("max_time", None):
            # The module ends the run. By the step, a Timer would make all ranks wait for the first.
            callbacks.append(Timer(duration, interval="epoch", verbose=False))
        plugins: list[Any] = [AtomicCheckpointIO(), *_fit_to_launcher(arguments)]
        # Lightning alone knows what `auto` devices come to, so a first trainer is made to ask it.
        hardware = {name: arguments[name] for name in HARDWARE if name in arguments}
        trial = pl.Trainer(barebones=True, plugins=plugins[1:], **hardware)
        launcher = trial.strategy.launcher  # in a notebook, Lightning's choice is to fork
        if strategy == "auto" and launcher and not launcher.is_interactive_compatible:
            arguments["strategy"] = DDPStrategy(gradient_as_bucket_view=True)
        if arguments.get("precision") == "auto":
            is_fast = has_fast_bfloat16(trial.strategy.root_device)
            arguments["precision"] = "bf16-mixed" if is_fast else "32-true"
        trainer = _Trainer(logger=loggers, callbacks=callbacks, plugins=plugins, **arguments)
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"trainer: {error}") from error
    _check_ranks(trainer)
    return trainer


def _loggers(config: Config, given: Loggers) -> list[Logger]:
    folder = Path(config.run_dir)
    if config.trainer.get("fast_dev_run"):
        return []
    if (given is None or given is True) and config.logger:
        given = build("logger", config.logger, Logger, save_dir=str(folder))
    loggers = [given] if isinstance(given, Logger) else given if isinstance(given, Sequence) else []
    return [*loggers, MetricsFile(folder)]


def _launched() -> tuple[str, int, int] | None:
    """If a launcher started the ranks: its name, their number on each node, and the nodes'."""
    variables = os.environ
    if TorchElasticEnvironment.detect():
        on_node = int(variables["LOCAL_WORLD_SIZE"])
        return "torchrun", on_node, int(variables["WORLD_SIZE"]) // on_node
    # SLURM_NTASKS is set in a batch script too, where one process is all that runs.
    if SLURMEnvironment.detect() and (tasks := int(variables.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        nodes = int(variables.get("SLURM_STEP_NUM_NODES", 1))
        return "srun", tasks // nodes, nodes
    return None


def _fit_to_launcher(arguments: dict[str, Any]) -> list[Any]:
    """Take the devices from torchrun or srun, if one started the ranks. Returns any plug-in."""
    if arguments.get("accelerator", "auto") == "auto" and not torch.cuda.is_available():
        arguments["accelerator"] = "cpu"  # and not Apple's MPS
    if not (launched := _launched()):
        # Under SLURM too, this process then starts the other ranks.
        return [LightningEnvironment()] if SLURMEnvironment.detect() else []
    name, on_node, nodes = launched
    if arguments.get("devices", 1) in (1, "auto"):
        arguments["devices"] = on_node
    arguments.setdefault("num_nodes", nodes)
    # Lightning's requeueing would save and resume checkpoints of its own.
    return [SLURMEnvironment(auto_requeue=False)] if name == "srun" else []


def _check_ranks(trainer: pl.Trainer) -> None:
    """Refuse now what would crash after the indexing, or wait for ranks that never come."""
    devices, nodes = trainer.num_devices, trainer.num_nodes
    if launched := _launched():
        name, *started = launched
        if started != [devices, nodes]:
            raise UserError(
                f"{name} started {started[0]} rank(s) on each of {started[1]} node(s), but "
                f"trainer.devices is {devices} and trainer.num_nodes is {nodes}. Start one rank "
                "for each device, and leave those settings out."
            )
        if spawns_ranks(trainer):
            raise UserError(
                f"trainer.strategy starts ranks of its own, and {name} has already started them. "
                "Leave it out."
            )
    elif nodes > 1 and "MASTER_ADDR" not in os.environ:
        cluster = getattr(trainer.strategy, "cluster_environment", None)  # which may be MPI's
        if isinstance(cluster, LightningEnvironment):
            raise UserError(
                f"trainer.num_nodes is {nodes}, but nothing starts the other nodes' ranks. "
                "Use torchrun or srun."
            )
