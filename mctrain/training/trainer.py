"""Builds Lightning's Trainer from the `trainer` section of the config."""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Timer
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from mctrain.config.schema import Config
from mctrain.config.trainer_arguments import FIXED, HARDWARE, check_arguments
from mctrain.errors import UserError
from mctrain.models.precision import has_fast_bfloat16
from mctrain.training.checkpoints import AtomicCheckpointIO


def build_trainer(config: Config) -> pl.Trainer:
    """A trainer without our callbacks, which need the data that its checks should come before."""
    check_arguments(config.trainer)
    arguments = {name: value for name, value in config.trainer.items() if value is not None}
    # The data module ends the epochs: Lightning is given them all as one.
    arguments |= FIXED | {"max_epochs": 1, "limit_train_batches": None}
    arguments["enable_progress_bar"] = False  # ProgressDisplay has one of its own
    if not config.validation_sets():
        arguments["limit_val_batches"] = 0
    logger = TensorBoardLogger(Path(config.run_dir), "", "", default_hp_metric=False)
    try:
        # Lightning alone knows what `auto` devices come to, so a first trainer is made to ask it.
        hardware = {name: arguments[name] for name in HARDWARE if name in arguments}
        probe = pl.Trainer(barebones=True, **hardware)
        if probe.world_size > 1:
            # A head can be idle in a step. Buffers never change, so they need no broadcast.
            strategy = DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
            arguments["strategy"] = strategy
        if arguments.get("precision") == "auto":
            fast = has_fast_bfloat16(probe.strategy.root_device)
            arguments["precision"] = "bf16-mixed" if fast else "32-true"
        plugins: list[Any] = [AtomicCheckpointIO()]
        if isinstance(probe._accelerator_connector.cluster_environment, SLURMEnvironment):
            # Lightning's requeueing would save and resume checkpoints of its own.
            plugins.append(SLURMEnvironment(auto_requeue=False))
        return pl.Trainer(logger=logger, plugins=plugins, **arguments)
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"trainer: {error}") from error


def timer_of(trainer: pl.Trainer) -> Timer | None:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return next((callback for callback in callbacks if isinstance(callback, Timer)), None)
