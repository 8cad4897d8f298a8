"""Where a corpus is, and the settings for reading it."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from mctrain.errors import require
from mctrain.files import default_cache_dir

SYNTHETIC = "synthetic:"
# A range or a list, as the shell and WebDataset write them, or as NeMo does.
_BRACES = re.compile(r"(?:\{|_OP_)(?:(\d{1,7})\.\.(\d{1,7})|([^{}]*,[^{}]*?))(?:\}|_CL_)")


@dataclass(frozen=True)
class Source:
    path: str
    part: str | None = None  # of a corpus that has several
    origin: str | None = None  # take only the cuts of a manifest that carry this origin
    supervisions: str | None = None  # for a recordings manifest, if its name does not lead there

    @property
    def is_synthetic(self) -> bool:
        return self.path.startswith(SYNTHETIC)

    @property
    def exists(self) -> bool:
        return self.is_synthetic or any(map(os.path.exists, self.matches() or [Path(self.path)]))

    def matches(self) -> list[Path] | None:
        """If its path is a pattern, all that it stands for. What braces name may be missing."""
        if os.path.lexists(self.path) or not (_BRACES.search(self.path) or _is_glob(self.path)):
            return None
        paths = (
            sorted(glob.glob(name, recursive=True)) if _is_glob(name) else [name]  # noqa: PTH207
            for name in _expanded(self.path)
        )
        return [Path(path) for path in dict.fromkeys(path for group in paths for path in group)]

    def absolute(self) -> Self:
        """The same source, wherever the command is run."""
        if self.is_synthetic:
            return self
        supervisions = self.supervisions and _absolute(self.supervisions)
        return replace(self, path=_absolute(self.path), supervisions=supervisions)

    def __str__(self) -> str:
        details = [f"{key} {value}" for key, value in vars(self).items() if key != "path" and value]
        return f"{self.path} ({', '.join(details)})" if details else self.path


Sources = str | Source | list[str | Source]
NamedSources = dict[str, Sources | None]


def source_list(sources: Sources | NamedSources | None) -> list[Source]:
    """Every source that a setting names, with absolute paths."""
    if isinstance(sources, dict):
        return [source for named in sources.values() for source in source_list(named)]
    items = sources if isinstance(sources, list) else [sources] if sources else []
    return [(Source(item) if isinstance(item, str) else item).absolute() for item in items]


def _is_glob(path: str) -> bool:
    return glob.escape(path) != path and not os.path.lexists(path)


def _expanded(pattern: str) -> Iterator[str]:
    if not (braces := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, words = braces.groups()
    numbers = () if words else range(int(first), int(last) + 1)
    for word in words.split(",") if words else (f"{n:0{len(first)}}" for n in numbers):
        yield from _expanded(pattern[: braces.start()] + word + pattern[braces.end() :])


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


@dataclass(frozen=True)
class HeldCuts:
    """The cuts that a run holds out of a corpus, in a fixed random order."""

    keys: bytes = field(repr=False)  # an array of identity.KEYS
    has_distinct_label: bytes = field(
        repr=False
    )  # for each: no trained cut had its text and length
    share: float
    total: int  # how many there were at first
    lost: int = 0  # how many of those are gone, or have been trained on since
    doubt: str | None = None  # why the model may have been trained on some


@dataclass(frozen=True)
class EvaluationSet:
    """Where a corpus's validation or test cuts are, and the head that decodes them."""

    sources: list[Source]
    head: str
    hold_out: float | None = None  # if set, they are this share of the sources
    # What it was to the run. Checkpoints of format 1 do not tell a test from a validation set.
    role: Literal["test", "valid", "held out", "test/valid", "train", "given"] = "test/valid"
    unscored_words: list[str] | None = None  # default: those of the sources' layout
    held: HeldCuts | None = None  # which cuts `hold_out` chose

    def __post_init__(self) -> None:
        if self.hold_out:
            object.__setattr__(self, "role", "held out")


@dataclass(frozen=True)
class DataConfig:
    cache_dir: str = field(default_factory=lambda: str(default_cache_dir()))
    workers: int | None = None  # loader processes for each rank. Default: from its cores
    allow_commands: bool = False  # whether a manifest may run the shell commands that it holds
    max_unknown_rate: float = 0.02  # of a training corpus's tokens

    def __post_init__(self) -> None:
        require((self.workers or 0) >= 0, "workers", "0 or more", self.workers)
        rate = self.max_unknown_rate
        require(0 <= rate <= 1, "max_unknown_rate", "from 0 to 1", rate)
