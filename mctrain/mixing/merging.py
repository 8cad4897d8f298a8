"""Kaldi's example merging: batches from a small fixed set of shapes."""

from collections.abc import Sequence

import numpy as np

from mctrain.mixing.batching import Batches, deal, sort_by
from mctrain.mixing.draws import Draws
from mctrain.mixing.limits import Limits, packed_slots, to_frames
from mctrain.mixing.pool import Pool
from mctrain.mixing.size_rules import SizeRules

_MAX_STRETCH = 1.2  # how much longer padding can make an example


class Merger:
    """Pads examples to one of a few sizes, fixed for the run, and merges those of one size."""

    def __init__(self, pools: Sequence[Pool], rules: SizeRules, limits: Limits) -> None:
        self.rules, self.limits = rules, limits
        # Each size is a length that occurs, and padding never moves an example to another rule.
        sizes: list[int] = []
        for length in reversed(_lengths(pools)):
            if (
                not sizes
                or length * _MAX_STRETCH < sizes[-1]
                or rules.nearest(length) != rules.nearest(sizes[-1])
            ):
                sizes.append(length)
        self.example_sizes = np.array(sizes[::-1], np.int32)

    def packed_frames(self) -> int:
        """The length of the largest minibatch when it is packed."""
        lengths = [0]
        for size in self.example_sizes.tolist():
            capacity = self.limits.capacity_of(size, 1)
            rows = max(self.rules.minibatches(size, capacity, capacity), default=0)
            lengths.append(rows * int(packed_slots(size)))
        return max(lengths)

    def merge(
        self, draws: Draws, members: np.ndarray, ranks: int, rng: np.random.Generator
    ) -> Batches:
        """Batches of allowed sizes, as many as `ranks` can share equally. The rest is left out."""
        members, frames = sort_by(draws.frames, members)
        ends = np.searchsorted(frames, self.example_sizes, side="right")
        parts = []
        for size, queue in zip(self.example_sizes.tolist(), np.split(members, ends), strict=False):
            capacity = self.limits.capacity_of(size, draws.tokens[queue].max(initial=0))
            if sizes := self.rules.minibatches(size, len(queue), capacity):
                shuffled, _ = sort_by(draws.lot, queue)
                dealt = deal(shuffled[: sum(sizes)], np.array(sizes), ranks)
                parts.append(Batches(*dealt, np.full(len(sizes), size)))
        merged = Batches.join(parts)
        count = len(merged.sizes)
        kept = rng.permutation(count) >= count % ranks
        members = merged.members[np.repeat(kept, merged.sizes)]
        return Batches(members, merged.sizes[kept], merged.padded_frames[kept])


def _lengths(pools: Sequence[Pool]) -> list[int]:
    """Every length in frames that a draw can have, in order."""
    lengths: set[int] = set()
    for pool, rows in ((p, rows) for p in pools for rows in p.blocks()):
        seconds, perturbable = pool.columns.seconds[rows], pool.columns.perturbable[rows]
        for speed in pool.speeds:
            frames = to_frames(np.where(perturbable, seconds / speed, seconds))
            lengths.update(np.flatnonzero(np.bincount(frames)).tolist())
    return sorted(lengths)
