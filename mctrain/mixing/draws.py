"""The cuts that an epoch takes: each use of a cut in the corpora's windows, with its speed."""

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
