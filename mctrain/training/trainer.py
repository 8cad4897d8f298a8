"""Builds Lightning's Trainer from the `trainer` section of the config."""

import inspect
import re
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Timer
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from mctrain.errors import UserError, require, suggest
from mctrain.training.checkpoints import AtomicCheckpointIO
from mctrain.training.config import Config
from mctrain.training.precision import has_fast_bfloat16

DEFAULT_EPOCHS = 40  # when no limit is set
_FIXED: dict[str, Any] = {
    "check_val_every_n_epoch": None,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "reload_dataloaders_every_n_epochs": 0,
    "use_distributed_sampler": False,
    "min_epochs": None,
    "overfit_batches": 0,
    "fast_dev_run": False,
    "barebones": False,
}
_OURS = ("callbacks", "logger", "plugins", "default_root_dir", *_FIXED)
_HARDWARE = ("accelerator", "devices", "num_nodes")
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")


def epoch_limit(config: Config) -> int | None:
    limits = [config.trainer.get(name) for name in ("max_epochs", "max_steps", "max_time")]
    if all(limit in (None, -1) for limit in limits):
        return DEFAULT_EPOCHS
    return None if limits[0] == -1 else limits[0]


def build_trainer(config: Config) -> pl.Trainer:
    """A trainer without our callbacks, which need the data that its checks should come before."""
    check_arguments(config.trainer)
    arguments = {name: value for name, value in config.trainer.items() if value is not None}
    # The data module ends the epochs: Lightning is given them all as one.
    arguments |= _FIXED | {
        "max_epochs": 1,
        "limit_train_batches": None,
        "enable_progress_bar": False,
    }
    if not config.validation_sets():
        arguments["limit_val_batches"] = 0
    logger = TensorBoardLogger(Path(config.run_dir), "", "", default_hp_metric=False)
    try:
        # Lightning alone knows what `auto` devices come to, so a first trainer is made to ask it.
        hardware = {name: arguments[name] for name in _HARDWARE if name in arguments}
        probe = pl.Trainer(barebones=True, **hardware)
        environment = probe._accelerator_connector.cluster_environment
        if probe.world_size > 1:
            # A head can be idle in a step. Buffers never change, so they need no broadcast.
            strategy = DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
            arguments["strategy"] = strategy
        if arguments.get("precision") == "auto":
            fast = has_fast_bfloat16(probe.strategy.root_device)
            arguments["precision"] = "bf16-mixed" if fast else "32-true"
        # Lightning's own requeueing would save and resume checkpoints of its own.
        slurm = (
            [SLURMEnvironment(auto_requeue=False)]
            if isinstance(environment, SLURMEnvironment)
            else []
        )
        trainer = pl.Trainer(logger=logger, plugins=[AtomicCheckpointIO(), *slurm], **arguments)
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"trainer: {error}") from error
    precision = trainer.precision
    require(precision in _PRECISIONS, "trainer.precision", " or ".join(_PRECISIONS), precision)
    return trainer


def timer_of(trainer: pl.Trainer) -> Timer | None:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return next((callback for callback in callbacks if isinstance(callback, Timer)), None)


def check_arguments(arguments: dict[str, Any]) -> None:
    known = [name for name in inspect.signature(pl.Trainer).parameters if name not in _OURS]
    for name, value in arguments.items():
        if name in _OURS:
            raise UserError(f"trainer.{name} is managed by mctrain. Leave it out.")
        if name not in known:
            raise UserError(f"there is no setting trainer.{name}. {suggest(name, known)}")
        if (name, value) in [("max_steps", -1), ("max_epochs", -1), ("limit_val_batches", 0)]:
            continue
        if name.endswith(("_steps", "_epochs", "_interval", "_batches")) and value is not None:
            whole = isinstance(value, int) and value > 0
            require(whole, f"trainer.{name}", "a whole number above 0", value)
    time = arguments.get("max_time") or {}
    is_time = isinstance(time, dict) or re.fullmatch(r"\d+(:\d\d){3}", str(time))
    require(bool(is_time), "trainer.max_time", 'quoted "DD:HH:MM:SS", or {minutes: N}', time)
    strategy = arguments.get("strategy") or "auto"
    require(
        strategy == "auto" or str(strategy).startswith("ddp"), "trainer.strategy", "ddp", strategy
    )
