"""Lays a graph out for the kernels.

Arcs that read one unit into one state share a node of level 0. A state that one such node feeds,
and nothing else, is that node. Any other is a node of its own, after all that feed it. So epsilon
arcs are followed within a frame and never multiplied out.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from mctrain import kernels
from mctrain.graphs.graph import EPSILON, Graph
from mctrain.graphs.operations import adjacency, order_epsilons
from mctrain.kernels.compiling import Addressable
from mctrain.kernels.trellis import Edges, Trellis

MAX_EPSILON_DEPTH = 1000


@dataclass(frozen=True)
class GraphTrellis(Addressable):
    """A graph, ready to be summed over frames."""

    graph: Graph
    edge_arcs: np.ndarray  # for each incoming edge, its arc in `graph`, or -1
    host: Trellis
    _copies: dict[tuple[str, torch.device], Any] = field(default_factory=dict)

    @property
    def nodes(self) -> int:
        return len(self.host.unit)

    def on(self, device: torch.device) -> Any:
        """Return it as the kernels of `device` take it. It is uploaded once."""
        backend = kernels.kernels_for(device)
        if (key := (backend.__name__, device)) not in self._copies:
            self._copies[key] = backend.place_trellis(self.host, device)
        return self._copies[key]


def build_trellis(graph: Graph) -> GraphTrellis:
    graph, depth = order_epsilons(graph)
    if depth.max() > MAX_EPSILON_DEPTH:
        raise ValueError(f"more than {MAX_EPSILON_DEPTH} epsilon arcs follow one another")
    reading, silent = np.flatnonzero(graph.input != EPSILON), np.flatnonzero(graph.input == EPSILON)
    keys = graph.destination[reading].astype(np.int64) << 32 | graph.input[reading]
    keys, reader_of_arc = np.unique(keys, return_inverse=True)
    # Level 0 is the starts and the readers. Each feeds one state.
    fed = np.concatenate([graph.starts, keys >> 32])
    owns_node = (np.bincount(fed, minlength=graph.states) != 1) | (depth > 0)
    states = np.flatnonzero(owns_node)
    node_of_state = np.empty(graph.states, np.int64)
    node_of_state[fed] = np.arange(len(fed))
    node_of_state[states] = len(fed) + np.arange(len(states))
    ends = len(fed) + len(states) + np.arange(len(graph.starts))
    feeders, finals = np.flatnonzero(owns_node[fed]), np.flatnonzero(graph.final > -np.inf)

    source = node_of_state[graph.source]
    groups: list[tuple[ArrayLike, ...]] = [  # from, to, weight, arc
        (source[reading], len(graph.starts) + reader_of_arc, graph.score[reading], reading),
        (feeders, node_of_state[fed[feeders]], 0.0, -1),
        (source[silent], node_of_state[graph.destination[silent]], graph.score[silent], silent),
        (node_of_state[finals], ends[graph.owner(finals)], graph.final[finals], -1),
    ]
    columns = zip(*(np.broadcast_arrays(*group) for group in groups), strict=True)
    tail, head, weight, arc = map(np.concatenate, columns)

    used_depths, rank = np.unique(depth[states], return_inverse=True)
    level = np.concatenate([np.zeros_like(fed), 1 + rank, np.full_like(ends, len(used_depths) + 1)])
    owner = graph.owner(np.concatenate([fed, states, graph.starts]))
    unit = np.zeros(len(level), np.int32)
    unit[len(graph.starts) : len(fed)] = keys & 0xFFFFFFFF
    return _numbered(graph, owner, level, unit, (tail, head, weight, arc))


def _numbered(
    graph: Graph,
    owner: np.ndarray,
    level: np.ndarray,
    unit: np.ndarray,
    edges: tuple[np.ndarray, ...],
) -> GraphTrellis:
    """Number the nodes graph by graph and level by level, and group the edges both ways."""
    tail, head, weight, arc = edges
    graphs, count = len(graph.starts), level.max() + 1
    bounds, order = adjacency(owner * count + level, np.arange(len(level)), graphs * count)
    number = np.empty_like(order)
    number[order] = np.arange(len(order))
    levels = bounds[np.arange(graphs)[:, None] * count + np.arange(count + 1)]
    local = (number - levels[owner, 0]).astype(np.int32)

    def grouped(node: np.ndarray, other: np.ndarray) -> tuple[Edges, np.ndarray]:
        first, edge = adjacency(number[node], np.arange(len(node)), len(number))
        return Edges(*map(torch.from_numpy, (first, local[other[edge]], weight[edge]))), edge

    (incoming, incoming_order), (outgoing, _) = grouped(head, tail), grouped(tail, head)
    width = int((levels[:, -1] - levels[:, 0]).max())
    trellis = Trellis(
        torch.from_numpy(levels), torch.from_numpy(unit[order]), incoming, outgoing, width
    )
    return GraphTrellis(graph, arc[incoming_order], trellis)
