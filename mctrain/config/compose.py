"""Composes a run's config with Hydra, from `conf/` and the user's overrides."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any, cast, get_type_hints

import hydra
import msgspec
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mctrain.config.dotted import ABSENT, Defaults, Settings, assign, is_under, lookup
from mctrain.config.finetuning import set_finetuning_defaults
from mctrain.config.model_settings import adopt_model, refuse_new_tokenizers
from mctrain.config.overrides import (
    GROUPS,
    as_typed,
    for_hydra,
    is_group_choice,
    parse_overrides,
    quoted,
    typed_keys,
)
from mctrain.config.parsing import parse
from mctrain.config.resuming import over_stored
from mctrain.config.schema import Config
from mctrain.config.targets import check_targets
from mctrain.config.trainer_arguments import check_arguments
from mctrain.errors import UserError, suggest
from mctrain.models.checkpoint import read_checkpoint, spec_of
from mctrain.models.encoders import ENCODERS
from mctrain.run_files import CONFIG, LAST
from mctrain.terminal import say

# A wheel has conf/ inside the package. A checkout, and so an editable install, has it beside.
_PACKAGE = Path(str(files("mctrain")))
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").exists() else _PACKAGE.parent / "conf"
_EXTRAS = {"optuna": "optuna", "submitit_slurm": "slurm", "submitit_local": "slurm"}
# The keys that choose a section's class. The other keys of the class before do not fit it.
_CLASS_KEYS = ("encoder.kind", "optimizer._target_", "scheduler._target_", "logger._target_")


def load_config(
    overrides: Sequence[str] = (), config_dir: str | PathLike[str] | None = None
) -> Config:
    """Compose and check the config of a run.

    Args:
        overrides: Settings as on the command line, such as `["+recipe=demo", "optim.lr=1e-3"]`.
            If `run_dir` holds a run, they are applied to that run's stored settings.
        config_dir: A folder with `recipe/NAME.yaml` files, or other groups, of your own.
    """
    return to_config(*compose(overrides, config_dir))


def config_text(overrides: Sequence[str], config_dir: Path | None) -> str:
    """The config as YAML. With no corpus there is no run to check, and the rest is shown."""
    composed = compose(overrides, config_dir)
    has_run = composed[0].corpora or (Path(str(composed[0].run_dir)) / LAST).exists()
    settings = msgspec.to_builtins(to_config(*composed)) if has_run else plain_settings(*composed)
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def compose(
    overrides: Sequence[str], config_dir: str | PathLike[str] | None
) -> tuple[DictConfig, list[str]]:
    """What Hydra makes of `overrides`, and those as it has to read them."""
    if isinstance(overrides, str):
        raise UserError(f"overrides must be a list, such as {overrides.split()}.")
    overrides = list(map(as_typed, overrides))
    arguments = hydra_arguments(overrides, Path(config_dir) if config_dir else None)
    with config_errors(), _own_hydra():
        return hydra.compose("config", arguments), overrides


def to_config(composed: DictConfig, overrides: Sequence[str]) -> Config:
    """The checked config, from what Hydra composed with `overrides`."""
    config: Config = parse(Config, plain_settings(composed, overrides))
    check_arguments(config.trainer)
    check_targets(config, list(typed_keys(parse_overrides(overrides))))
    return config


def plain_settings(composed: DictConfig, overrides: Sequence[str]) -> Settings:
    """The settings that will be in effect, not yet checked."""
    with config_errors():
        settings = cast(Settings, OmegaConf.to_container(composed, resolve=True))
    if "recipe" in settings:
        raise UserError("a recipe's file must begin with the line `# @package _global_`.")
    parsed = parse_overrides(overrides)
    typed = list(typed_keys([o for o in parsed if not o.is_delete() or o.key_or_group in GROUPS]))
    _drop_other_classes_keys(settings, typed)
    for key in ("run_dir", "data_root", "init_from"):
        if isinstance(settings.get(key), str):
            settings[key] = os.path.expanduser(settings[key])  # noqa: PTH111 - keeps the spelling
    folder, notes = Path(str(settings["run_dir"])), _drop_conformer_keys(settings, typed)
    if is_resumed := (folder / LAST).exists():
        with suppress(UserError):  # it is only compared with the stored run, which needs no source
            _start_from_model(settings, typed)
        if (folder / CONFIG).exists():
            has_recipe = any(override.key_or_group == "recipe" for override in parsed)
            settings, kept = over_stored(folder, settings, typed, has_recipe)
            notes += kept
    for key in (o.key_or_group for o in parsed if o.is_delete() and o.key_or_group not in GROUPS):
        if lookup(settings, key) is ABSENT:
            raise UserError(f"~{key} deletes nothing: there is no such setting.")
        assign(settings, key, ABSENT)
    if is_resumed:
        _complete_heads(settings)
        notes += adopt_model(settings, spec_of(read_checkpoint(folder / LAST)), typed)
    else:
        notes += _start_from_model(settings, typed)
        _complete_heads(settings)
    if notes and os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0")) == "0":
        say("\n".join(notes))
    return settings


def _start_from_model(settings: Settings, typed: list[str]) -> list[str]:
    """Apply what follows from any `init_from`. Returns what there is to say of that."""
    if not settings.get("init_from"):
        return []
    source = spec_of(read_checkpoint(Path(str(settings["init_from"]))))
    refuse_new_tokenizers(settings, source, typed)
    usual = cast(Settings, OmegaConf.to_container(compose([], None)[0]))
    notes = set_finetuning_defaults(Defaults(settings, usual, typed), source)
    _complete_heads(settings)
    return notes + adopt_model(settings, source, typed)


def hydra_arguments(overrides: Sequence[str], config_dir: Path | None) -> list[str]:
    """All that Hydra is to be given for these overrides and a user's own config folder."""
    ConfigStore.instance().store(name="schema", node=_defaults())  # which follow the environment
    for override in filter(is_group_choice, parse_overrides(overrides)):
        _refuse_shadowed(f"{override.key_or_group}/{override.value()}.yaml", config_dir)
    for kind in set(ENCODERS.names()) - {"conformer"}:  # so that a plug-in needs no YAML file
        if not any(
            (folder / f"encoder/{kind}.yaml").exists() for folder in (CONF, config_dir or CONF)
        ):
            ConfigStore.instance().store(kind, {"kind": kind}, group="encoder")
    return for_hydra(overrides) + search_path(config_dir)


def search_path(config_dir: Path | None) -> list[str]:
    if config_dir and not config_dir.is_dir():
        raise UserError(f"--config-dir {config_dir} is not a folder.")
    return [f"hydra.searchpath=[{quoted(f'file://{config_dir.absolute()}')}]"] if config_dir else []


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


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra on `conf/`, also inside a program that runs under Hydra itself."""
    callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = callers


def _drop_other_classes_keys(settings: Settings, typed: list[str]) -> None:
    for section, _, class_key in (key.partition(".") for key in _CLASS_KEYS if key in typed):
        if settings[section][class_key] != "conformer" and section not in typed:
            kept = {key.split(".")[1] for key in typed if is_under(key, [section])}
            settings[section] = {k: v for k, v in settings[section].items() if k in kept}
            typed.append(section)


def _drop_conformer_keys(settings: Settings, typed: list[str]) -> list[str]:
    """A recipe's settings for a Conformer, when `encoder=` chooses a kind that lacks them."""
    encoder = settings["encoder"]
    if "encoder" not in typed or not (chosen := ENCODERS.get(str(encoder.get("kind")))):
        return []
    foreign = get_type_hints(ENCODERS["conformer"]).keys() - get_type_hints(chosen).keys()
    dropped = [key for key in encoder if key in foreign and f"encoder.{key}" not in typed]
    told = ", ".join(f"encoder.{key}={encoder.pop(key)}" for key in dropped)
    return [f"The encoder {encoder['kind']} does not take the recipe's {told}"] if told else []


def _complete_heads(settings: Settings) -> None:
    """Each of `heads` follows `head` in all that it does not set."""
    if isinstance(heads := settings.get("heads"), dict) and isinstance(settings.get("head"), dict):
        for name, differences in heads.items():
            if isinstance(differences, dict):
                heads[name] = OmegaConf.to_container(OmegaConf.merge(settings["head"], differences))


def _refuse_shadowed(name: str, config_dir: Path | None) -> None:
    users, built_in = (config_dir or CONF) / name, CONF / name
    if users.exists() and built_in.exists() and not users.samefile(built_in):
        raise UserError(f"{users} has the name of a built-in file, which would win. Rename it.")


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
