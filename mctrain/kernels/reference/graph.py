"""The forward-backward over a graph, in the log and the max semiring."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from mctrain.kernels.trellis import Edges, Trellis
from mctrain.kernels.upload import upload

# From each edge's candidate, its node within a level, and that level's size, to the nodes' values.
Reduction = Callable[[Tensor, Tensor, int], Tensor]


def place_trellis(trellis: Trellis, device: torch.device) -> Any:
    """Return a trellis of the host on `device`, in the form that these kernels take it."""
    levels, unit, *edges = upload(device, *trellis[:2], *trellis.incoming, *trellis.outgoing)
    return Trellis(levels, unit, Edges(*edges[:3]), Edges(*edges[3:]), trellis.width)


def graph_sums(
    trellis: Trellis, scores: Tensor, lengths: Tensor, with_occupancy: bool
) -> tuple[Tensor, Tensor | None]:
    """Return value(T, end) of each row in the log semiring, (B) in float64, as `Trellis` has it.

    If asked, also its gradient by `scores` (B,T,V), which is 0 in the padding and with no path.
    """
    with torch.set_grad_enabled(with_occupancy):
        wide = scores.detach().double().requires_grad_(with_occupancy)
        rows = enumerate(lengths.tolist())
        ends = [_forward(trellis, b, wide[b, :length], _log_sum) for b, length in rows]
        totals = torch.cat([wide.flatten()[:0], *ends])
        if not with_occupancy:
            return totals, None
        [occupancy] = torch.autograd.grad(totals[totals != -torch.inf].sum(), wide)
    return totals.detach(), occupancy.to(scores.dtype)


def graph_viterbi(trellis: Trellis, scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return value(T, end) in the max semiring, and `choices` (B, T+1, width) in int32.

    choices[b,t,n] is the first of node n's best incoming edges, wherever value(t, n) is finite.
    Sums are in float64, as (value + weight) + score, so that all kernels see the same ties.
    """
    size, frames, _ = scores.shape
    totals = scores.new_empty(size, dtype=torch.float64)
    choices = scores.new_zeros(size, frames + 1, trellis.width, dtype=torch.int32)
    for b, length in enumerate(lengths.tolist()):
        totals[b] = _forward(trellis, b, scores[b, :length].double(), _largest, choices[b])
    return totals, choices


def graph_trace(trellis: Trellis, choices: Tensor, lengths: Tensor, has_path: Tensor) -> Tensor:
    """Return (B, steps): the incoming edges of each best path in order, among -1s for no step."""
    if not len(lengths) or not len(trellis.incoming.neighbour):
        return lengths.new_zeros(len(lengths), 0)
    levels = trellis.levels.expand(len(lengths), -1) - trellis.levels[:, :1]
    rows, frame = torch.arange(len(lengths), device=choices.device), lengths
    node = (levels[:, -1] - 1) * has_path  # node 0 is the start, where a path is complete
    edges = []
    while node.any():
        edge = choices[rows, frame, node].long().where(node > 0, -1)
        frame = frame - ((node > 0) & (node < levels[:, 1])).long()
        node = trellis.incoming.neighbour[edge].long() * (node > 0)
        edges.append(edge)
    return torch.stack([*edges[::-1], node - 1], dim=1)


def _forward(
    trellis: Trellis, row: int, scores: Tensor, reduce: Reduction, choices: Tensor | None = None
) -> Tensor:
    bounds = trellis.levels[row % len(trellis.levels)].tolist()
    first, neighbour, weight = trellis.incoming
    values = scores.new_full((bounds[-1] - bounds[0],), -torch.inf)
    for t in range(len(scores) + 1):
        for level, (low, high) in enumerate(pairwise(bounds)):
            edges = torch.arange(int(first[low]), int(first[high]), device=scores.device)
            node = torch.repeat_interleave(first[low : high + 1].diff())
            candidates = values[neighbour[edges]] + weight[edges]
            fresh, span = reduce(candidates, node, high - low), (low - bounds[0], high - bounds[0])
            if choices is not None:
                best = candidates == fresh[node]
                chosen = choices[t, span[0] : span[1]]
                chosen.scatter_reduce_(0, node[best], edges[best].int(), "amin", include_self=False)
            if level == 0 and t == 0:
                fresh = torch.cat([fresh.new_zeros(1), fresh[1:]])
            elif level == 0:
                fresh = fresh + scores[t - 1, trellis.unit[low:high]]
            values = torch.cat([values[: span[0]], fresh, values[span[1] :]])
    return values[-1:]


def _largest(candidates: Tensor, node: Tensor, size: int) -> Tensor:
    return candidates.new_full((size,), -torch.inf).scatter_reduce(0, node, candidates, "amax")


def _log_sum(candidates: Tensor, node: Tensor, size: int) -> Tensor:
    peak = _largest(candidates.detach(), node, size)
    dead = peak == -torch.inf  # kept away from log(0), whose gradient is NaN
    shift = peak.masked_fill(dead, 0)
    sums = dead.to(peak.dtype).index_add(0, node, (candidates - shift[node]).exp())
    return (shift + sums.log()).masked_fill(dead, -torch.inf)
