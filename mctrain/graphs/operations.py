"""Composition, trimming, and the order of epsilon arcs."""

import numpy as np

from mctrain.graphs.graph import EPSILON, Graph
from mctrain.kernels.cpu.graph_building import depths, pair_arcs, reachable

MAX_ARCS = 100_000_000
_NAMED_STATES = 20


class GraphTooLarge(ValueError):
    """A graph would have more arcs than it was allowed."""


def compose(left: Graph, right: Graph, max_arcs: int = MAX_ARCS) -> Graph:
    """Feed the outputs of `left` to `right`, or to each graph of the batch that `right` is.

    Epsilon arcs stay arcs, and each pair of paths gives one path.
    """
    if len(left.starts) > 1:
        raise ValueError(f"left must be one graph; got a batch of {len(left.starts)}")
    starts, pairs, arcs = pair_arcs(
        left.by_output, right.by_input, int(left.starts[0]), right.starts, max_arcs
    )
    if len(arcs) > max_arcs:
        raise GraphTooLarge(f"the composed graph has more than {max_arcs:,} arcs")
    source, destination, left_arc, right_arc = arcs.T

    def pick(values: np.ndarray, arc: np.ndarray, absent: int) -> np.ndarray:
        return np.where(arc < 0, absent, values[arc]) if len(values) else np.full(len(arc), absent)

    return Graph(
        source,
        destination,
        pick(left.input, left_arc, EPSILON),
        pick(right.output, right_arc, 0),
        pick(left.score, left_arc, 0) + pick(right.score, right_arc, 0),
        left.final[pairs[:, 0]] + right.final[pairs[:, 1]],
        starts,
    )


def trim(graph: Graph) -> Graph:
    """Keep the start, and the states and arcs that lie on a path from it to a final state."""
    forward = adjacency(graph.source, graph.destination, graph.states)
    backward = adjacency(graph.destination, graph.source, graph.states)
    useful = reachable(*forward, graph.starts.astype(np.int64))
    useful &= reachable(*backward, np.flatnonzero(graph.final > -np.inf))
    graph = graph.with_arcs(useful[graph.source] & useful[graph.destination])
    useful[graph.starts] = True
    number = np.cumsum(useful) - 1
    arcs = number[graph.source], number[graph.destination], graph.input, graph.output, graph.score
    return Graph(*arcs, graph.final[useful], number[graph.starts])


def order_epsilons(graph: Graph) -> tuple[Graph, np.ndarray]:
    """The graph without its idle epsilon loops, and a depth for each state.

    Every epsilon arc leads to a greater depth. Any other cycle of them raises a ValueError.
    """
    graph = graph.with_arcs(~graph.idle_loops) if graph.idle_loops.any() else graph
    epsilon = graph.input == EPSILON
    if not epsilon.any():
        return graph, np.zeros(graph.states, np.int64)
    source, destination = graph.source[epsilon], graph.destination[epsilon]
    depth = depths(*adjacency(source, destination, graph.states))
    if (depth < 0).any():
        states = _a_cycle(source, destination, depth < 0)
        names = ", ".join(map(str, states[:_NAMED_STATES])) + ", ..." * (
            len(states) > _NAMED_STATES
        )
        raise ValueError(f"epsilon arcs form a cycle through the states {names}")
    return graph, depth


def adjacency(source: np.ndarray, targets: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each source's entries begin, and `targets` grouped by source, in their own order."""
    first = np.concatenate([[0], np.cumsum(np.bincount(source, minlength=size))])
    return first, targets[np.argsort(source, kind="stable")]


def _a_cycle(source: np.ndarray, destination: np.ndarray, stuck: np.ndarray) -> list[int]:
    """Each state that has no depth follows another such, so walking back must go round."""
    arcs = stuck[source] & stuck[destination]
    before = dict(zip(destination[arcs].tolist(), source[arcs].tolist(), strict=True))
    visited: dict[int, int] = {}
    state = next(iter(before))
    while state not in visited:
        visited[state] = len(visited)
        state = before[state]
    return sorted(list(visited)[visited[state] :])
