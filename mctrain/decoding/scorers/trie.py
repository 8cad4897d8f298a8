"""A trie of label sequences. A node that lacks a label falls back to its longest suffix."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mctrain import kernels
from mctrain.kernels.trie import TrieTables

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
        """Return each node's score for its label, and the node that follows."""
        columns = map(torch.tensor, np.broadcast_arrays(nodes, labels))
        scores, following = step(self.tables(), *columns)
        return scores.numpy(), following.numpy()

    def after(self, label: int) -> int:
        """The node to which one label leads from the root."""
        return int(self.step(np.zeros(1, np.int64), label)[1][0])

    def tables(self) -> TrieTables:
        arrays = self.first, self.label, self.score, self.link, self.backoff
        return TrieTables._make([*map(torch.from_numpy, arrays), float(self.miss)])


def step(trie: TrieTables, nodes: Tensor, labels: Tensor | int) -> tuple[Tensor, Tensor]:
    """As `Scorer.step`, on any device. A number stands for all labels under it."""
    backend = kernels.kernels_for(nodes.device)
    if isinstance(labels, int):
        return backend.trie_expand(trie, nodes[:, 0], labels)
    return backend.trie_step(trie, nodes, labels)


def padded(rows: Sequence[Sequence[int]]) -> np.ndarray:
    lengths = np.array(list(map(len, rows)))
    table = np.full((len(rows), lengths.max(initial=0)), PADDING, np.int32)
    table[np.arange(table.shape[1]) < lengths[:, None]] = list(chain.from_iterable(rows))
    return table
