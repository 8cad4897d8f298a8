"""One shuffled order of a pool, repeated for ever, so that no cut is ever two uses ahead."""

import numpy as np

from mctrain.mixing.pool import BLOCK, Pool


class Cycle:
    """The order is a run of blocks. An ordinary pool is one block, and is shuffled at once.

    With `is_lazy`, block `b` of `n` holds every `n`th row from the `b`th, so each is a fair sample
    of a sorted corpus, and is shuffled only when an epoch reaches it.
    """

    def __init__(self, pool: Pool, unit: str, seed: int, is_lazy: bool = False) -> None:
        # Seeding by name keeps this order when other corpora come and go.
        self._pool, self._seed = pool, [seed, *pool.name.encode()]
        count = -(-len(pool.rows) // BLOCK) if is_lazy else 1
        self._order = np.random.default_rng([*self._seed, 0, 0]).permutation(count)
        sizes = (len(pool.rows) - self._order + count - 1) // count
        self._starts = np.r_[0, np.cumsum(sizes)]
        self._last: tuple[int, np.ndarray] | None = None
        self._seconds = np.r_[0, np.cumsum(self._block_seconds())] if unit == "seconds" else None

    def position(self, passes: float) -> int:
        """The number of cuts that comes nearest to this many passes."""
        size = len(self._pool.rows)
        if self._seconds is None:
            return round(passes * size)
        whole, fraction = divmod(passes, 1)
        if not fraction:
            return int(whole) * size
        target = fraction * self._seconds[-1]
        block = max(0, int(np.searchsorted(self._seconds, target)) - 1)
        ends, target = self._ends(block), target - self._seconds[block]
        cut = min(int(np.searchsorted(ends, target)), len(ends) - 1)
        middle = (ends[cut] + (ends[cut - 1] if cut else 0)) / 2
        return int(whole) * size + int(self._starts[block]) + cut + bool(target > middle)

    def window(self, span: range) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rows at these positions, and how often each occurs."""
        size = len(self._pool.rows)
        start, distinct = span.start % size, min(len(span), size)
        first = self._rows(start, min(start + distinct, size))
        copies = np.full(distinct, len(span) // size, np.int32)
        copies[: len(span) % size] += 1
        return np.concatenate([first, self._rows(0, distinct - len(first))]), copies

    def _rows(self, start: int, stop: int) -> np.ndarray:
        starts = self._starts
        blocks = np.flatnonzero((starts[:-1] < stop) & (starts[1:] > start)).tolist()
        parts = (self._block(b)[max(0, start - starts[b]) : stop - starts[b]] for b in blocks)
        return np.concatenate([self._pool.rows[:0], *parts])

    def _block(self, block: int) -> np.ndarray:
        if not self._last or self._last[0] != block:
            count = len(self._order)
            rng = np.random.default_rng([*self._seed, 0, 1 + block] if count > 1 else self._seed)
            self._last = block, rng.permutation(self._pool.rows[self._order[block] :: count])
        return self._last[1]

    def _ends(self, block: int) -> np.ndarray:
        return np.cumsum(self._pool.columns.seconds[self._block(block)])

    def _block_seconds(self) -> np.ndarray:
        if (count := len(self._order)) == 1:
            return self._ends(0)[-1:]
        sums, rows, step = np.zeros(count), self._pool.rows, BLOCK // count * count or count
        for start in range(0, len(rows), step):
            seconds = self._pool.columns.seconds[rows[start : start + step]]
            sums += np.pad(seconds, (0, -len(seconds) % count)).reshape(-1, count).sum(axis=0)
        return sums[self._order]
