"""Groups an epoch's draws into batches of like length, and those into steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mctrain.mixing.draws import Draws
from mctrain.mixing.limits import Limits

_BUCKET_WIDTH = 0.02  # of its longest cut; padding comes to half of this
_MIN_BUCKET_BATCHES = 2  # so that who shares a batch changes each epoch
_MIN_BUCKETS = 4  # repeated cuts widen the buckets, but not without end
_FEW_BATCHES = 8  # which any bucket may have, even in a short epoch


@dataclass(frozen=True)
class Batches:
    """Batches in order of length. Each run of `ranks` batches is one step."""

    members: np.ndarray  # positions among the draws, batch after batch
    sizes: np.ndarray
    padded_frames: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        none = np.zeros(0, np.int32)
        return cls(
            np.concatenate([none, *(part.members for part in parts)]),
            np.concatenate([none, *(part.sizes for part in parts)]),
            np.concatenate([none, *(part.padded_frames for part in parts)]),
        )


def bucket_batches(draws: Draws, members: np.ndarray, limits: Limits, ranks: int) -> Batches:
    """Put every one of `members` in a batch, in as many batches as `ranks` can share equally."""
    members, frames = sort_by(draws.frames, members)
    copies = draws.copies[members]
    total = math.ceil(frames.sum(dtype=np.int64) / limits.max_frames)
    widest = max(min(total, _FEW_BATCHES), total // _MIN_BUCKETS)
    dealt, sizes = [], []
    end = len(members)
    while end:
        start, needed = _next_bucket(frames[:end], copies[:end], limits, widest)
        bucket, _ = sort_by(draws.lot, members[start:end])
        # Each cut fits alone, even where one's frames and another's tokens do not fit together.
        capacity = max(1, limits.capacity_of(frames[end - 1], draws.tokens[bucket].max()))
        count = min(max(math.ceil(len(bucket) / capacity), needed), len(bucket))
        even = len(bucket) // count + (np.arange(count) < len(bucket) % count)
        batches, batch_sizes = deal(bucket, even, ranks)
        dealt.append(batches)
        sizes.append(batch_sizes)
        end = start
    members, level = np.concatenate(dealt), _split_to_level(np.concatenate(sizes), ranks)
    padded = np.zeros(len(level), np.int32)
    starts = (np.cumsum(level) - level)[level > 0]
    padded[level > 0] = np.maximum.reduceat(draws.frames[members], starts)
    return Batches(members, level, padded)


def sort_by(column: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`members` in the order of their values in an int32 `column`, and those values."""
    # Unique keys let the fastest sort give one answer on every machine.
    keys = column[members].astype(np.int64)
    keys <<= 32
    keys |= members
    keys.sort()
    members = keys.astype(np.int32)
    keys >>= 32
    return members, keys.astype(np.int32)


def deal(members: np.ndarray, sizes: np.ndarray, ranks: int) -> tuple[np.ndarray, np.ndarray]:
    """Deal `members` out like cards, so that a cut's copies go to different batches.

    Returns the members batch after batch, and the batches' sizes. Batches that were dealt to one
    after another end up in different steps.
    """
    taken = np.arange(sizes.max())[:, None] < sizes
    table = np.empty(taken.shape, members.dtype)
    table[taken] = members
    order = np.argsort(np.arange(len(sizes)) % math.ceil(len(sizes) / ranks), kind="stable")
    return table.T[order][taken.T[order]], sizes[order]


def _next_bucket(
    frames: np.ndarray, copies: np.ndarray, limits: Limits, widest: int
) -> tuple[int, int]:
    """Where the bucket of the longest cuts starts, and how many batches their copies need.

    A bucket holds a whole number of full batches, so only the last one is left part empty.
    """
    capacity = int(limits.audio_capacity(frames[-1]))
    shortest_alike = frames.dtype.type(math.ceil(frames[-1] * (1 - _BUCKET_WIDTH)))
    alike = len(frames) - int(np.searchsorted(frames, shortest_alike))
    batches = max(_MIN_BUCKET_BATCHES, alike // capacity)
    while True:
        start = max(0, len(frames) - batches * capacity)
        needed = min(int(copies[start:].max()), widest)
        if needed <= batches:
            return start, needed
        batches = needed


def _split_to_level(sizes: np.ndarray, ranks: int) -> np.ndarray:
    """Halve the fullest batches until all ranks have as many. Half of one cut is an empty batch."""
    for _ in range(-len(sizes) % ranks):
        fullest = int(sizes.argmax())
        half = sizes[fullest] // 2
        sizes = np.insert(sizes, fullest + 1, half)
        sizes[fullest] -= half
    return sizes
