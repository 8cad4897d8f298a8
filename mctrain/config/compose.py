"""Composes a run's config with Hydra, from `conf/` and the user's overrides."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mctrain.config.parsing import parse
from mctrain.config.schema import Config
from mctrain.errors import UserError, suggest

# A wheel has conf/ inside the package. A checkout, and so an editable install, has it beside.
_PACKAGE = Path(str(files("mctrain")))
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").exists() else _PACKAGE.parent / "conf"
_GROUPS = {"recipe": "+", "sweep": "+", "encoder": ""}  # and the prefix that Hydra wants for each
_EXTRAS = {"optuna": "optuna", "submitit_slurm": "slurm", "submitit_local": "slurm"}
_REPLACED_WHOLE = re.compile(r"corpora\.[^.]+\.(train|valid|test|weight)")


def compose_config(overrides: Sequence[str], config_dir: Path | None = None) -> Config:
    overrides = [quote_if_needed(text, sweeping=False) for text in overrides]
    with config_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return to_config(hydra.compose("config", hydra_overrides(overrides, config_dir)))


def to_config(composed: DictConfig) -> Config:
    settings = cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
    if "recipe" in settings:
        raise UserError("a recipe's file must begin with the line `# @package _global_`.")
    if isinstance(heads := settings.get("heads"), dict):
        for name, own in heads.items():
            if isinstance(own, dict):
                heads[name] = OmegaConf.to_container(OmegaConf.merge(settings["head"], own))
    return parse(Config, settings)


def hydra_overrides(overrides: Sequence[str], config_dir: Path | None) -> list[str]:
    """Make `+` optional. Hydra accepts any key after one, so the keys are checked later anyway."""
    result = []
    for text, override in zip(overrides, parse_overrides(overrides), strict=True):
        key = override.key_or_group
        if override.is_delete() or key.startswith(("hydra.", "hydra/")):
            result.append(text)
        elif key in _GROUPS:
            _refuse_shadowed(f"{key}/{text.partition('=')[2]}.yaml", config_dir)
            result.append(_GROUPS[key] + text.lstrip("+"))
        else:
            if _REPLACED_WHOLE.fullmatch(key) and isinstance(override.value(), dict | list):
                result.append(f"++{key}=null")  # or Hydra would merge it into the recipe's
            result.append("++" + text.lstrip("+"))
    return result + search_path(config_dir)


def search_path(config_dir: Path | None) -> list[str]:
    if config_dir and not config_dir.is_dir():
        raise UserError(f"--config-dir {config_dir} is not a folder.")
    return [f"hydra.searchpath=[{quoted(f'file://{config_dir.absolute()}')}]"] if config_dir else []


def _refuse_shadowed(name: str, config_dir: Path | None) -> None:
    own, built_in = (config_dir or CONF) / name, CONF / name
    if own.exists() and built_in.exists() and not own.samefile(built_in):
        raise UserError(f"{own} has the name of a built-in file, which would win. Rename it.")


def quote_if_needed(text: str, sweeping: bool = True) -> str:
    """Take as plain text a value that Hydra cannot read, such as a path with brackets in it."""
    key, _, value = text.partition("=")
    try:
        is_sweep = parse_overrides([text])[0].is_sweep_override()
        needed = is_sweep and not sweeping and key.endswith("size_rules")
    except UserError:
        needed = bool(value) and value[0] not in "{['\""
    return f"{key}={quoted(value)}" if needed else text


def parse_overrides(overrides: Sequence[str]) -> list[Override]:
    try:
        return OverridesParser.create().parse_overrides(list(overrides))
    except OverrideParseException as error:
        raise UserError(
            f"cannot read {error.override!r}. A setting is KEY=VALUE, and text inside braces may "
            """need quotes: "corpora.a.train={path: '/my data/an4', part: train}"."""
        ) from error


def quoted(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


@contextmanager
def config_errors() -> Iterator[None]:
    """Cut Hydra's errors down to their cause."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        advice = suggest(name, error.options) if error.options else ""
        if name in _EXTRAS and group.startswith("hydra/"):
            advice = f"Install it with: pip install 'mctrain[{_EXTRAS[name]}]'"
        raise UserError(f"there is no {group or 'config'} {name}. {advice}") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(str(error) or str(error.__cause__)) from error


def _defaults() -> dict[str, Any]:
    """The schema's defaults, untyped, so that it is `parse` that words any complaint."""
    defaults = {}
    for field in dataclasses.fields(Config):
        if field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
            defaults[field.name] = value if isinstance(value, dict) else dataclasses.asdict(value)
        elif field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
    return defaults


ConfigStore.instance().store(name="schema", node=_defaults())
