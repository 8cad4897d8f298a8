"""Where a run's cache and data are now, for the commands that are given its model."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mctrain.data.source import DataConfig, EvaluationSet, Source
from mctrain.errors import UserError
from mctrain.run_files import CHECKPOINTS, CONFIG
from mctrain.terminal import say


def run_settings(model: Path) -> dict[str, Any]:
    """Those of the run that a checkpoint or a folder is of. Empty for a checkpoint on its own."""
    folder = model if model.is_dir() else model.parent
    folder = folder.parent if folder.name == CHECKPOINTS else folder
    with suppress(UserError):
        if (folder / CONFIG).is_file():
            from mctrain.config.resuming import stored_settings  # which imports Hydra

            return stored_settings(folder)
    return {}


def data_config(settings: dict[str, Any], allow_commands: bool) -> DataConfig:
    """With the run's cache, if that is on this machine."""
    config, stored = DataConfig(allow_commands=allow_commands), settings.get("data", {})
    cache = Path(stored.get("cache_dir") or config.cache_dir).expanduser()
    return replace(config, cache_dir=str(cache)) if cache.is_dir() else config


def relocated(where: EvaluationSet, settings: dict[str, Any]) -> EvaluationSet:
    """With each source that is gone taken from under `$MCTRAIN_DATA`, if it is there."""
    return replace(where, sources=[_relocated(s, settings.get("data_root")) for s in where.sources])


def _relocated(source: Source, old_root: str | None) -> Source:
    if source.exists or not (root := os.environ.get("MCTRAIN_DATA")):
        return source
    path = Path(source.path)
    bases = list(reversed(path.parents))
    if old_root and Path(old_root).is_absolute() and path.is_relative_to(old_root):
        bases = [Path(old_root)]
    for base in bases:  # the one that leaves the most of the path

        def moved(name: str, base: Path = base) -> str:
            is_under = Path(name).is_relative_to(base)
            return str(Path(root, Path(name).relative_to(base))) if is_under else name

        partner = source.supervisions and moved(source.supervisions)
        if (
            new := replace(source, path=moved(source.path), supervisions=partner).absolute()
        ).exists:
            say(f"{source.path} is gone, so {new.path} is read, under MCTRAIN_DATA")
            return new
    return source
