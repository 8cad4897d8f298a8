"""A trie of label sequences. A node that lacks a label falls back to its longest suffix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Self

import numpy as np

from mctrain.kernels.cpu import trie as kernels

PADDING = -1


@dataclass
class Trie:
    """Each array has an entry for each node. Node 0 is the root, and the rest follow by depth."""

    parent: np.ndarray
    label: np.ndarray
    levels: list[slice]  # the nodes of depth 1, of depth 2, ...
    miss: float = 0.0  # the score of a label that not even the root has

    def __post_init__(self) -> None:
        size = len(self.parent)
        self.first = 1 + self.parent[1:].searchsorted(np.arange(size + 1))
        self.score = np.zeros(size, np.float32)  # for entering the node
        self.backoff = np.zeros(size, np.float32)  # for falling back from it
        self.link = np.zeros(size, np.int64)
        for level in self.levels[1:]:
            self.link[level] = self.step(self.link[self.parent[level]], self.label[level])[1]

    @classmethod
    def of(cls, rows: np.ndarray) -> tuple[Self, np.ndarray]:
        """The trie of (N, depth) labels, filled up with PADDING, and each row's last node."""
        nodes, keys = np.zeros(len(rows), np.int64), [np.zeros(1, np.int64)]
        for column in rows.T:
            used = column != PADDING
            level, places = np.unique(nodes[used] << 32 | column[used], return_inverse=True)
            nodes[used] = sum(map(len, keys)) + places
            keys.append(level)
        parent, label = np.divmod(np.concatenate(keys), 2**32)
        levels = [slice(*ends) for ends in pairwise(np.cumsum(list(map(len, keys))).tolist())]
        return cls(parent, label, levels), nodes

    def step(self, nodes: np.ndarray, labels: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        own = np.array(np.broadcast_to(labels, len(nodes)))
        return kernels.step(*self._tables(), np.ascontiguousarray(nodes), own)

    def after(self, label: int) -> int:
        """The node to which one label leads from the root."""
        return int(self.step(np.zeros(1, np.int64), label)[1][0])

    def expand(self, nodes: np.ndarray, labels: int) -> tuple[np.ndarray, np.ndarray]:
        return kernels.expand(*self._tables(), np.ascontiguousarray(nodes), labels)

    def _tables(self) -> Iterator[object]:
        yield from (self.first, self.label, self.score, self.link, self.backoff, float(self.miss))


def padded(rows: Sequence[Sequence[int]]) -> np.ndarray:
    lengths = np.array(list(map(len, rows)))
    table = np.full((len(rows), lengths.max(initial=0)), PADDING, np.int32)
    table[np.arange(table.shape[1]) < lengths[:, None]] = list(chain.from_iterable(rows))
    return table
