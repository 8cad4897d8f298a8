"""A resumed run keeps its stored settings, but for those that are typed now."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from mctrain.config.dotted import ABSENT, Settings, assign, is_under, lookup
from mctrain.config.overrides import flattened
from mctrain.errors import UserError
from mctrain.migrations import upgrade_settings
from mctrain.run_files import CONFIG

_MAX_LISTED = 8
_OF_THIS_START = ("run_dir", "trainer.num_nodes")
_OF_THIS_MACHINE = ("data_root", "data.cache_dir")  # if the stored folder is not there


def stored_settings(folder: Path) -> Settings:
    """The settings in a run folder, in today's form."""
    with suppress(KeyError, TypeError, yaml.YAMLError):
        stored = yaml.safe_load((folder / CONFIG).read_bytes())
        if all(isinstance(stored[key], dict) for key in ("corpora", "head", "heads", "trainer")):
            upgrade_settings(stored)
            return stored
    raise UserError(
        f"{folder / CONFIG} is not the config of an mctrain run. Choose another run_dir."
    )


def over_stored(
    folder: Path, composed: Settings, typed: Sequence[str], has_recipe: bool
) -> tuple[Settings, list[str]]:
    """The settings with which the run in `folder` goes on, and what there is to say of them.

    Args:
        folder: The run folder.
        composed: What the command would give a new run.
        typed: The dotted keys that the command sets itself.
        has_recipe: Whether it names a recipe. Another recipe than the run's sets all its keys.
    """
    stored = stored_settings(folder)
    is_renamed = composed["name"] != stored.get("name") and "name" not in typed
    if has_recipe and (is_renamed or composed["corpora"].keys() - stored["corpora"].keys()):
        return composed, []
    common, old_root = flattened(stored["head"]), str(stored.get("data_root"))
    for name, head in stored["heads"].items():  # so that a typed `head.KEY` reaches them too
        stored["heads"][name] = {}
        for key, value in flattened(head).items():
            if common.get(key, ABSENT) != value:
                assign(stored["heads"][name], key, value)
    moved = [key for key in _OF_THIS_MACHINE if not Path(str(lookup(stored, key))).exists()]
    if "data_root" in (*typed, *moved):
        for section in ("corpora", "noise", "reverb"):
            stored[section] = _rebased(stored.get(section, {}), old_root, composed["data_root"])
    for key in (*_OF_THIS_START, *moved, *typed):
        assign(stored, key, lookup(composed, key))
    if not composed["corpora"]:
        return stored, []
    kept = [
        f"{key}={_shown(value)} (a new run would have {_shown(unused)})"
        for key, value, unused in differences(stored, composed)
        if not is_under(key, _OF_THIS_MACHINE)
        and lookup(stored, key) is not ABSENT  # a newer setting, which takes its default
        and (value or unused is not None)
        and (unused is not None or not is_under(key, ["encoder"]))  # a plug-in's own default
    ]
    note = f"The run keeps its stored {listed(kept)}. To change a setting, type it"
    return stored, [note] if kept else []


def differences(first: Settings, second: Settings) -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key that differs, with both values. A missing value counts as None."""
    both = [flattened(settings) for settings in (first, second)]
    for key in {**both[0], **both[1]}:
        values = [_effective(leaves, key) for leaves in both]
        if values[0] != values[1]:
            yield key, values[0], values[1]


def listed(items: Sequence[str]) -> str:
    more = f"; and {len(items) - _MAX_LISTED} more" if items[_MAX_LISTED:] else ""
    return "; ".join(items[:_MAX_LISTED]) + more


def _effective(leaves: dict[str, Any], key: str) -> Any:
    """A head that does not set a key follows `head`."""
    if key not in leaves and key.startswith("heads."):
        key = f"head.{key.split('.', 2)[-1]}"
    return _without_nulls(leaves.get(key))


def _without_nulls(value: Any) -> Any:
    """A stored source lists the keys that a typed one leaves out."""
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return value


def _shown(value: object) -> str:
    return "null" if value is None else str(value)


def _rebased(value: Any, old_root: str, new_root: str) -> Any:
    if isinstance(value, dict):
        return {key: _rebased(item, old_root, new_root) for key, item in value.items()}
    if isinstance(value, list):
        return [_rebased(item, old_root, new_root) for item in value]
    is_inside = isinstance(value, str) and value.startswith(f"{old_root}/")
    return f"{new_root}{value.removeprefix(old_root)}" if is_inside else value
