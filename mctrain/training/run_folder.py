"""Guards a run folder against another config, and against two runs at once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml
from filelock import FileLock, Timeout

from mctrain.config.schema import Config
from mctrain.errors import UserError
from mctrain.files import write_text
from mctrain.models.checkpoint import FINAL_MODEL
from mctrain.reports.run_data import CONFIG
from mctrain.training.checkpoints import LAST

_PARTIAL = ".*.partial*"  # what a process that was killed leaves behind
# These change how long a run lasts, where it runs or what it records, but not which run it is.
_FREE_SETTINGS = (
    "name",
    "run_dir",
    "data_root",
    "data",
    "trainer",
    "validation",
    "checkpoints",
    "skips",
    "alignments",
)


def check_folder(config: Config) -> None:
    """Refuse a folder whose models this run would not be carrying on from."""
    folder = Path(config.run_dir)
    if folder.exists() and not folder.is_dir():
        raise UserError(f"run_dir {folder} is a file. Choose another.")
    if (folder / FINAL_MODEL).exists() and not (folder / LAST).exists():
        raise UserError(f"{folder} holds a model, but no {LAST} to resume. Choose another run_dir.")
    if not (folder / CONFIG).exists() or not any(folder.glob("checkpoints/*.ckpt")):
        return
    saved, current = _saved_settings(folder / CONFIG), _plain(config)
    _add_defaults(saved, config)
    for settings in (saved, current):  # a head that has no section of its own follows `head`
        names = {*saved["heads"], *current["heads"]}
        settings["heads"] = dict.fromkeys(names, settings["head"]) | settings["heads"]
    changes = [
        change
        for key in saved.keys() & current.keys() - set(_FREE_SETTINGS)
        for change in _changes(key, saved[key], current[key])
    ]
    if list(saved["corpora"]) != list(config.corpora):
        changes = [f"corpora were {', '.join(saved['corpora'])}"]
    if changes:
        raise UserError(
            f"{folder} holds a run with other settings: {'; '.join(sorted(changes)[:5])}. "
            "Use those to resume it, or choose another run_dir."
        )


def saved_at(folder: Path) -> list[int]:
    return [path.stat().st_mtime_ns for path in folder.glob(str(LAST))]


@contextmanager
def claim_folder(config: Config, found: list[int]) -> Iterator[None]:
    """`found` is what `saved_at` gave before this run began to prepare."""
    folder = Path(config.run_dir)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout as error:
        raise UserError(f"another run is using {folder}. Choose another run_dir.") from error
    with lock:
        if saved_at(folder) != found:
            raise UserError(f"another run used {folder} while this one was starting. Try again.")
        for leftover in (*folder.glob(_PARTIAL), *folder.glob(f"checkpoints/{_PARTIAL}")):
            leftover.unlink()
        text = yaml.safe_dump(_plain(config), sort_keys=False, allow_unicode=True)
        write_text(folder / CONFIG, text)
        yield


def _saved_settings(path: Path) -> dict[str, Any]:
    with suppress(KeyError, TypeError, yaml.YAMLError):
        saved = yaml.safe_load(path.read_bytes())
        if all(isinstance(saved[key], dict) for key in ("corpora", "head", "heads")):
            return saved
    raise UserError(f"{path} is not the config of an mctrain run. Choose another run_dir.")


def _add_defaults(saved: object, section: Any) -> None:
    """A setting that is newer than a saved config had its default there."""
    if not isinstance(saved, dict):
        return
    for field in fields(section) if is_dataclass(section) else ():
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if default is not MISSING:
            saved.setdefault(field.name, msgspec.to_builtins(default))
    parts = vars(section) if is_dataclass(section) else section
    for name in saved.keys() & parts.keys() if isinstance(parts, dict) else ():
        _add_defaults(saved[name], parts[name])


def _plain(config: Config) -> dict[str, Any]:
    return msgspec.to_builtins(config)


def _changes(key: str, saved: object, current: object) -> Iterator[str]:
    """Neither a retired setting nor a tokenizer that is left to `auto` is a change."""
    if isinstance(saved, dict) and isinstance(current, dict) and not key.endswith(".weight"):
        for name in saved.keys() & current.keys():
            yield from _changes(f"{key}.{name}", saved[name], current[name])
    elif saved != current and not (key.endswith("tokenizer.kind") and current == "auto"):
        yield f"{key} was {saved}, and is now {current}"
