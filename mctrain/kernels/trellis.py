"""The form in which the kernels take a graph: the sums that one frame needs, in order."""

from typing import NamedTuple

from torch import Tensor


class Edges(NamedTuple):
    """For each node n, its neighbours at first[n] : first[n + 1], counted within its own graph."""

    first: Tensor  # (nodes + 1,) int64
    neighbour: Tensor  # (edges,) int32
    weight: Tensor  # (edges,) float64


class Trellis(NamedTuple):
    """One graph that a whole batch shares, or one for each row.

    A graph's nodes come in levels. With value(t, n) the sum over paths that have read t frames:

        level 0:  value(t, n) = score(t-1, unit[n]) * sum over m -> n of value(t-1, m) * weight
        later:    value(t, n) = sum over m -> n of value(t, m) * weight

    where m is of a lower level in the second line. The first node is the start: it has no incoming
    edge, and value(0, start) = 1. The last level is a single node, the end. All is in logs.
    """

    levels: Tensor  # (graphs, levels + 1) int64: where each level's nodes begin
    unit: Tensor  # (nodes,) int32: what each node of level 0 reads
    incoming: Edges
    outgoing: Edges
    width: int  # the most nodes that a graph has
