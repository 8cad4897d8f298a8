"""Composes a run's config with Hydra, from `conf/` and the user's overrides."""

import dataclasses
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

from mctrain.cli.settings import parse
from mctrain.errors import UserError, suggest
from mctrain.training.config import Config

# A wheel has conf/ inside the package. A checkout, and so an editable install, has it beside.
_PACKAGE = Path(str(files("mctrain")))
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").exists() else _PACKAGE.parent / "conf"


def compose_config(overrides: Sequence[str], config_dir: Path | None = None) -> Config:
    with config_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return to_config(hydra.compose("config", hydra_overrides(overrides, config_dir)))


def to_config(composed: DictConfig) -> Config:
    settings = cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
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
        else:
            result.append({"recipe": "+", "encoder": ""}.get(key, "++") + text.lstrip("+"))
    if config_dir:
        if not config_dir.is_dir():
            raise UserError(f"--config-dir {config_dir} is not a folder.")
        result.append(f"hydra.searchpath=[{quoted(f'file://{config_dir.absolute()}')}]")
    return result


def parse_overrides(overrides: Sequence[str]) -> list[Override]:
    try:
        return OverridesParser.create().parse_overrides(list(overrides))
    except OverrideParseException as error:
        raise UserError(
            f"cannot read {error.override!r}. A setting is KEY=VALUE, and a value with special "
            """characters goes in two kinds of quotes: "batch.size_rules='128=64/256=32'"."""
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
