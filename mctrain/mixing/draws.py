"""The cuts that an epoch takes: a window that slides over one cyclic order of each corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mctrain.mixing.limits import to_frames
from mctrain.mixing.pool import BLOCK, Pool

AS_RECORDED = -1
_DTYPES = ("i2", "i4", "i4", "i4", "i2", "f4", "i4", "i4")  # of the fields of Draws


@dataclass(frozen=True)
class Draws:
    """Uses of cuts, with one entry for each use in each array."""

    corpus: np.ndarray  # a position in the list of pools
    row: np.ndarray
    copies: np.ndarray  # how often the epoch uses this cut
    lot: np.ndarray  # a random number that a cut's copies share, new each epoch
    speed: np.ndarray  # a position in the planner's speeds, or AS_RECORDED
    seconds: np.ndarray  # as recorded
    frames: np.ndarray  # at its speed
    tokens: np.ndarray

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return type(self)(*(column[index] for column in vars(self).values()))


class Cycle:
    """One shuffled order of a pool, repeated for ever, so no cut is ever two uses ahead."""

    def __init__(self, pool: Pool, unit: str, seed: int) -> None:
        # Seeding by name keeps this order when other corpora come and go.
        self.rows = np.random.default_rng([seed, *pool.name.encode()]).permutation(pool.rows)
        self._ends = np.cumsum(pool.columns.seconds[self.rows]) if unit == "seconds" else None

    def position(self, passes: float) -> int:
        """The number of cuts that comes nearest to this many passes."""
        if self._ends is None:
            return round(passes * len(self.rows))
        whole, fraction = divmod(passes, 1)
        target = fraction * self._ends[-1]
        cut = int(np.searchsorted(self._ends, target))
        middle = (self._ends[cut] + (self._ends[cut - 1] if cut else 0)) / 2
        return int(whole) * len(self.rows) + cut + bool(target > middle)

    def window(self, span: range) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rows at these positions, and how often each occurs."""
        size = len(self.rows)
        start, distinct = span.start % size, min(len(span), size)
        first = self.rows[start : start + distinct]
        copies = np.full(distinct, len(span) // size, np.int32)
        copies[: len(span) % size] += 1
        return np.concatenate([first, self.rows[: distinct - len(first)]]), copies


def draw(
    pools: Sequence[Pool],
    windows: Sequence[tuple[np.ndarray, np.ndarray]],
    speeds: Sequence[float],
    rng: np.random.Generator,
) -> Draws:
    """Each use of the windows' rows, at one of its pool's speeds. `speeds` lists them all."""
    total = sum(int(copies.sum()) for _, copies in windows)
    draws = Draws(*(np.empty(total, dtype) for dtype in _DTYPES))
    filled = 0
    for corpus, (pool, (rows, copies)) in enumerate(zip(pools, windows, strict=True)):
        places = np.array([speeds.index(speed) for speed in pool.speeds])
        for start in range(0, len(rows), BLOCK):
            uses = copies[start : start + BLOCK]
            used = np.repeat(rows[start : start + BLOCK], uses)
            block = draws[filled : filled + len(used)]
            block.corpus[:] = corpus
            block.row[:] = used
            block.copies[:] = np.repeat(uses, uses)
            block.lot[:] = np.repeat(rng.integers(2**31, size=len(uses)), uses)
            choices = places[rng.integers(len(places), size=len(used))]
            block.speed[:] = np.where(pool.columns.perturbable[used], choices, AS_RECORDED)
            block.seconds[:] = seconds = pool.columns.seconds[used]
            block.frames[:] = to_frames(seconds / speed_factors(speeds, block.speed))
            block.tokens[:] = pool.columns.tokens[used]
            filled += len(used)
    return draws


def speed_factors(speeds: Sequence[float], choices: np.ndarray) -> np.ndarray:
    return np.append(speeds, 1.0)[choices]
