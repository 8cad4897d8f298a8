"""Divide each frame's sums over a graph into tasks of like size, for the programs to share.

A task is a tile of nodes of one level. Nodes are sorted by their number of edges, so that a tile is
as wide as its nodes need, and one node of many edges does not hold up many of few.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mctrain.kernels.trellis import Edges, Trellis
from mctrain.kernels.upload import upload

TILE = 1024  # nodes times edges
WIDTHS = (4, 16, 128)  # the edges that a tile takes at once, for each of its nodes
_MOST_EDGES = (8, 64)  # of a node in the narrow and the middle tile


class Schedule(NamedTuple):
    """One direction's tasks: graph by graph, and in the order in which a frame needs its levels."""

    first_task: Tensor  # (graphs + 1)
    # (tasks,5): its first row of `nodes`, its number of rows, its tile's width, the graph's number
    # of tasks in earlier levels, and whether its level is 0.
    tasks: Tensor
    nodes: Tensor  # (nodes,4): its number in its graph, its first edge, its edge count, its unit
    neighbour: Tensor
    weight: Tensor
    parallel: int  # the most tasks that a level has


class ScheduledTrellis(NamedTuple):
    levels: Tensor
    incoming: Schedule
    outgoing: Schedule
    width: int


def place_trellis(trellis: Trellis, device: torch.device) -> Any:
    *incoming, forward = _schedule(trellis, trellis.incoming, backwards=False)
    *outgoing, backward = _schedule(trellis, trellis.outgoing, backwards=True)
    levels, *tables = upload(device, trellis.levels, *incoming, *outgoing)
    schedules = Schedule._make([*tables[:5], forward]), Schedule._make([*tables[5:], backward])
    return ScheduledTrellis(levels, *schedules, trellis.width)


def _schedule(trellis: Trellis, edges: Edges, backwards: bool) -> Schedule:
    levels, first = trellis.levels.numpy(), edges.first.numpy()
    graphs, depth, degree = len(levels), levels.shape[1] - 1, np.diff(first)
    graph, level = np.divmod(np.arange(graphs * depth).repeat(np.diff(levels).ravel()), depth)
    phase = graph * depth + (depth - 1 - level if backwards else level)
    shape = np.searchsorted(_MOST_EDGES, degree)
    # Within a phase the slowest tasks go first.
    order = np.argsort(phase << 32 | (2**31 - degree), kind="stable")
    phase, shape, graph = phase[order], shape[order], graph[order]
    width, rows = np.array(WIDTHS)[shape], np.arange(len(order))
    begins = np.flatnonzero(
        (rows - _run_starts(phase * len(WIDTHS) + shape)) % (TILE // width) == 0
    )
    first_task = graph[begins].searchsorted(np.arange(graphs + 1))
    earlier = _run_starts(phase[begins]) - first_task[graph[begins]]
    counts, reads = np.diff(begins, append=len(order)), level[order[begins]] == 0
    tasks = np.stack([begins, counts, width[begins], earlier, reads], 1)
    nodes = [order - levels[graph, 0], first[order], degree[order], trellis.unit.numpy()[order]]
    tables = map(torch.from_numpy, (first_task, tasks, np.stack(nodes, 1).astype(np.int32)))
    parallel = int(np.bincount(phase[begins]).max())
    return Schedule._make([*tables, edges.neighbour, edges.weight, parallel])


def _run_starts(keys: np.ndarray) -> np.ndarray:
    """Return, for each key, where its run of equal keys starts."""
    is_first = np.diff(keys, prepend=-1) != 0
    return np.flatnonzero(is_first)[is_first.cumsum() - 1]
