"""Checks the `trainer` section of the config, which holds arguments of Lightning's Trainer."""

import inspect
import re
from typing import Any

from mctrain.errors import UserError, require, suggest

FIXED: dict[str, Any] = {
    "check_val_every_n_epoch": None,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "reload_dataloaders_every_n_epochs": 0,
    "use_distributed_sampler": False,
    "min_epochs": None,
    "barebones": False,
}
HARDWARE = ("accelerator", "devices", "num_nodes")
LIMITS = ("max_epochs", "max_steps", "max_time")
NO_MPS = (
    "trainer.accelerator cannot be mps, which lacks the float64 that the losses sum in. Use cpu."
)
_DEFAULT_EPOCHS = 40
_OURS = ("plugins", "default_root_dir", "enable_checkpointing", *FIXED)
_SECTIONS = ("callbacks", "logger")
# Lightning takes seconds to import, so `plan` and `check` ask it only about other names than these.
_USUAL = (
    *HARDWARE,
    *LIMITS,
    "precision",
    "gradient_clip_val",
    "accumulate_grad_batches",
    "val_check_interval",
    "log_every_n_steps",
    "fast_dev_run",
    "overfit_batches",
)
_CHOICES = {
    "accelerator": ("auto", "cpu", "gpu", "cuda"),
    "precision": ("auto", "32-true", "bf16-mixed", "16-mixed", "32", "bf16", "16"),
}
_TURNED_OFF = [
    ("max_steps", -1),
    ("max_epochs", -1),
    ("limit_val_batches", 0),
    ("overfit_batches", 0),
]
_TIME, _UNITS = re.compile(r"\d+(:\d\d){3}"), {"weeks", "days", "hours", "minutes", "seconds"}


def limits(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those that hold. The first that is reached ends the run."""
    given = {name: arguments[name] for name in LIMITS if arguments.get(name) not in (None, -1)}
    return given or {"max_epochs": _DEFAULT_EPOCHS}


def check_arguments(arguments: dict[str, Any]) -> None:
    """Refuse a name that the Trainer does not take, and a value that it would misread."""
    for name, value in arguments.items():
        if name not in _USUAL:
            _check_name(name)
        if (name, value) in _TURNED_OFF:
            continue
        if name.endswith(("_steps", "_epochs", "_interval", "_batches")) and value is not None:
            whole = isinstance(value, int) and value > 0
            require(whole, f"trainer.{name}", "a whole number above 0", value)
    if arguments.get("accelerator") == "mps":
        raise UserError(NO_MPS)
    for name, choices in _CHOICES.items():
        if (value := arguments.get(name)) is not None and str(value) not in choices:
            raise UserError(f"trainer.{name} cannot be {value!r}. {suggest(value, choices)}")
    devices = arguments.get("devices")
    require(devices not in (0, "0", []), "trainer.devices", "at least 1", devices)
    time = arguments.get("max_time") or {}
    is_time = set(time) <= _UNITS if isinstance(time, dict) else _TIME.fullmatch(str(time))
    require(bool(is_time), "trainer.max_time", 'quoted "DD:HH:MM:SS", or {minutes: N}', time)


def _check_name(name: str) -> None:
    from pytorch_lightning import Trainer

    known = [key for key in inspect.signature(Trainer).parameters if key not in _OURS]
    if name in _SECTIONS:
        raise UserError(f"there is no setting trainer.{name}. Did you mean {name}?")
    if name in _OURS:
        raise UserError(f"trainer.{name} is managed by mctrain. Leave it out.")
    if name not in known:
        raise UserError(f"there is no setting trainer.{name}. {suggest(name, known)}")
