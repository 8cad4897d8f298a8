"""Picks one split from a folder whose file and folder names say train, test and the like."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from mctrain.data.readers.entry import chosen_part
from mctrain.data.source import Source
from mctrain.errors import UserError

_SPLIT = re.compile(r"(?<![a-z])(?:train|test|valid|val|dev|eval)(?:ing|ation)?(?![a-z])", re.I)
_SHARD_NUMBER = re.compile(r"[-_.]?\d+(?:-of-\d+(?:-[0-9a-f]{16})?)?$")


def shard_label(path: Path) -> str:
    """What the shards of one split have in common: their path, less the number and the suffix."""
    stem = _SHARD_NUMBER.sub("", path.stem)
    return str(path.parent / stem if _SPLIT.search(stem) else path.parent).removeprefix("data/")


def folder_label(path: Path) -> str:
    """The folders of a file, down to the last that is named for a split."""
    named = (parent for parent in path.parents if _SPLIT.search(parent.name))
    return str(next(named, ".")).removeprefix("data/")


def of_chosen_split(
    source: Source, files: Iterable[Path], label: Callable[[Path], str]
) -> list[Path]:
    """Those of `files` that are of the source's `part`. Splits are never mixed unasked."""
    by_label = defaultdict[str, list[Path]](list)
    for file in files:
        by_label[label(file.relative_to(source.path))].append(file)
    splits = sorted(filter(_SPLIT.search, by_label))
    if not source.part and (not splits or len(by_label) == 1):
        return sorted(file for group in by_label.values() for file in group)
    if not (names := sorted(by_label.keys() - {"."})):
        raise UserError(f"{source.path} has no parts. Leave `part` out.")
    wanted = (source.part or "").lower()
    near = [name for name in names if wanted in re.split(r"[-_./]", name.lower())]
    return sorted(by_label[near[0] if wanted and len(near) == 1 else chosen_part(source, names)])
