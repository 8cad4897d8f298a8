"""The form in which the kernels take a trie with failure links, as of an n-gram model."""

from typing import NamedTuple

from torch import Tensor


class TrieTables(NamedTuple):
    """Node 0 is the root. A node that lacks a label falls back along its link, and tries again."""

    first: Tensor  # a node's children are first[node] to first[node + 1], in their labels' order
    label: Tensor
    score: Tensor  # for entering the node
    link: Tensor
    backoff: Tensor  # for falling back from it
    miss: float  # the score of a label that not even the root has. It leads to the root.
