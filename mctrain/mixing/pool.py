"""The cuts of one corpus that training can draw on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mctrain.mixing.limits import Limits

BLOCK = 2**16  # rows worked on at a time, which keeps the temporaries in the cache


@dataclass(frozen=True)
class Columns:
    """What the planner knows of a corpus: one entry for each row of its index."""

    seconds: np.ndarray
    tokens: np.ndarray
    min_frames: np.ndarray  # the encoder frames that its head's losses need
    perturbable: np.ndarray  # False where stored features fix the speed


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
        return cls(name, columns, rows[usable].astype(np.int32), dict(+filtered), limits.speeds)

    def left_out(self, rows: np.ndarray, limits: Limits) -> Iterator[tuple[str, np.ndarray]]:
        """Those among `rows` that do not pass, a few at a time, with the reason."""
        limits = replace(limits, speeds=self.speeds)
        return ((reason, rows[places]) for reason, places in _faults(self.columns, rows, limits))

    @cached_property
    def seconds(self) -> float:
        return float(self.columns.seconds[self.rows].sum())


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
