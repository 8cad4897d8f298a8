"""Sections that name a class by `_target_`: optimizer, scheduler, logger, callbacks, strategy."""

import difflib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from mctrain.config.schema import Config
from mctrain.errors import UserError, suggest

TARGET = "_target_"
_DEFAULT_LOGGER = {"_target_", "name", "version", "default_hp_metric"}
_UNDER_OPTIM = {"optimizer": ("lr", "weight_decay"), "scheduler": ("warmup_steps", "decay_share")}


def check_targets(config: Config, typed: Sequence[str]) -> None:
    """Refuse a class that cannot be imported, and a key that it does not take."""
    for name, section in _sections(config):
        parameters = _parameters(name, section)
        named = [key for key, p in parameters.items() if p.kind is not p.VAR_KEYWORD]
        takes_any = len(named) < len(parameters)
        for key in section.keys() & _UNDER_OPTIM.get(name, ()):
            raise UserError(f"there is no setting {name}.{key}. Did you mean optim.{key}?")
        for key in section.keys() - {TARGET, "_partial_", "_args_", *named}:
            if not takes_any or difflib.get_close_matches(key, named, cutoff=0.75):
                raise UserError(f"there is no setting {name}.{key}. {suggest(key, named)}")
        for key in _UNDER_OPTIM["scheduler"] if name == "scheduler" else ():
            if f"optim.{key}" in typed and key not in named:
                raise UserError(f"optim.{key} has no effect on {section[TARGET]}. Leave it out.")


def build(name: str, section: Mapping[str, Any], base: type, *first: Any, **defaults: Any) -> Any:
    """Make the object that a section describes.

    Args:
        name: The section's dotted key, for messages.
        section: `_target_`, and its arguments. These may have a `_target_` in turn.
        base: The class that the object must be of.
        first: Positional arguments.
        defaults: Arguments that it gets if it takes them, and the section does not give them.
    """
    parameters = _parameters(name, section)
    extra = {key: value for key, value in defaults.items() if key in parameters}
    try:
        make = instantiate({**extra, **section, "_partial_": True}, _convert_="all")
        made = make(*first)
    except ModuleNotFoundError as error:
        raise UserError(f"{name}: {section[TARGET]} needs a package: {error}") from error
    except Exception as error:  # it is the user's class, with the user's arguments
        cause = error.__cause__ if isinstance(error, InstantiationException) else error
        raise UserError(f"{name}: {section[TARGET]} cannot be made: {cause or error}") from error
    if not isinstance(made, base):
        raise UserError(f"{name}: {section[TARGET]} is no {base.__name__}.")
    return made


def _sections(config: Config) -> Iterator[tuple[str, Mapping[str, Any]]]:
    yield from (("optimizer", config.optimizer), ("scheduler", config.scheduler))
    # Checking the default logger would make `plan` wait for Lightning's import.
    is_default = str(config.logger.get(TARGET)).endswith(".loggers.TensorBoardLogger")
    if config.logger and not (is_default and config.logger.keys() <= _DEFAULT_LOGGER):
        yield "logger", config.logger
    yield from ((f"callbacks.{name}", c) for name, c in config.callbacks.items() if c is not None)
    if isinstance(strategy := config.trainer.get("strategy"), dict):
        yield "trainer.strategy", strategy


def _parameters(name: str, section: Mapping[str, Any]) -> Mapping[str, inspect.Parameter]:
    if not isinstance(section.get(TARGET), str):
        raise UserError(
            f"{name}.{TARGET} is missing. It names a class, as in package.module.Class."
        )
    try:
        target: Callable[..., Any] = get_object(section[TARGET])
        return inspect.signature(target).parameters
    except (ImportError, TypeError, ValueError) as error:
        cause = error.__cause__ or error
        raise UserError(f"{name}.{TARGET} {section[TARGET]} cannot be imported: {cause}") from error
