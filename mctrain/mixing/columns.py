"""Columns that are read a few rows at a time, so that a rank holds no copy of a mapped one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

_MAX_COPIED_ROWS = 2**21


class Column(Protocol):
    """An array will do."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


def joined(parts: Sequence[np.ndarray]) -> Column:
    """`parts`, one after another."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if sum(map(len, parts)) <= _MAX_COPIED_ROWS else Joined(parts)


class Joined:
    def __init__(self, parts: Sequence[np.ndarray]) -> None:
        self._parts, self._starts = parts, np.cumsum([0, *map(len, parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        values = np.empty(len(rows), self._parts[0].dtype)
        if not len(rows):
            return values
        first, last = np.searchsorted(self._starts, [rows.min(), rows.max()], side="right") - 1
        if first == last:
            return self._parts[first].take(rows - self._starts[first])
        for number in range(first, last + 1):
            start, stop = self._starts[number : number + 2]
            places = np.flatnonzero((start <= rows) & (rows < stop))
            values[places] = self._parts[number].take(rows[places] - start)
        return values


@dataclass(frozen=True)
class Computed:
    """A function of other columns."""

    function: Callable[..., np.ndarray]
    arguments: Sequence[Column]

    def __len__(self) -> int:
        return len(self.arguments[0])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.function(*(column[rows] for column in self.arguments))
