"""The cuts of one corpus that training can draw on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mctrain.mixing.columns import Column
from mctrain.mixing.limits import Limits

BLOCK = 2**16  # rows worked on at a time, which keeps the temporaries in the cache
_SUMMED_ROWS = 2**24


@dataclass(frozen=True)
class Columns:
    """What the planner knows of a corpus: one entry for each row of its index."""

    seconds: Column
    tokens: Column
    min_frames: Column  # the encoder frames that its head's losses need
    perturbable: Column  # False where stored features fix the speed


@dataclass(frozen=True)
class Pool:
    name: str
    columns: Columns
    rows: np.ndarray  # the usable ones
    filtered: dict[str, int]  # how many were left out, by the first reason that held
    speeds: Sequence[float]  # of which each use of a cut takes one

    @classmethod
    def screen(cls, name: str, columns: Columns, rows: np.ndarray, limits: Limits) -> Self:
        """The pool of those among `rows` that pass the limits at all their speeds."""
        usable = np.ones(len(rows), bool)
        filtered: Counter[str] = Counter()
        for reason, places in _faults(columns, rows, limits):
            filtered[reason] += len(places)
            usable[places] = False
        kept = rows if usable.all() else rows[usable]
        return cls(name, columns, kept.astype(np.int32, copy=False), dict(+filtered), limits.speeds)

    def left_out(self, rows: np.ndarray, limits: Limits) -> Iterator[tuple[str, np.ndarray]]:
        """Those among `rows` that do not pass, a few at a time, with the reason."""
        limits = replace(limits, speeds=self.speeds)
        return ((reason, rows[places]) for reason, places in _faults(self.columns, rows, limits))

    @cached_property
    def seconds(self) -> float:
        return float(sum(self.columns.seconds[rows].sum() for rows in self.blocks(_SUMMED_ROWS)))

    def blocks(self, size: int = BLOCK) -> Iterator[np.ndarray]:
        return in_blocks(self.rows, size)


def in_blocks(rows: np.ndarray, size: int = BLOCK) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _faults(columns: Columns, rows: np.ndarray, limits: Limits) -> Iterator[tuple[str, np.ndarray]]:
    """Places in `rows`, each under the first reason that holds of it."""
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        kept = np.ones(len(block), bool)
        for reason, holds in limits.faults(
            *(column[block] for column in vars(columns).values())
        ).items():
            yield reason, start + np.flatnonzero(holds & kept)
            kept &= ~holds
