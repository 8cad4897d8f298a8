"""The forward-backward over a graph, in the log and the max semiring.

One program takes one utterance, and keeps its nodes' values in float64 in global memory. It sums a
level a tile of nodes at a time, and meets at a barrier before any thread reads the new values.
"""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels.gpu.launch import launch
from mctrain.kernels.trellis import Trellis

_TILE = {"NODES": 256, "EDGES": 8, "num_warps": 8}


def graph_sums(
    trellis: Trellis, scores: Tensor, lengths: Tensor, with_occupancy: bool
) -> tuple[Tensor, Tensor | None]:
    size, frames, _ = scores.shape
    history = scores.new_empty(size, (frames + 1) * with_occupancy, trellis.width)
    totals, shifts = _run_forward(trellis, scores, lengths, history, best=False)
    if not with_occupancy:
        return totals, None
    occupancy = scores.new_zeros(scores.shape)
    arguments = _arguments(trellis, trellis.outgoing, scores, lengths)
    launch(_graph_backward, (size,), history, shifts, totals, occupancy, *arguments, **_TILE)
    return totals, occupancy


def graph_viterbi(trellis: Trellis, scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    size, frames, _ = scores.shape
    choices = scores.new_zeros(size, frames + 1, trellis.width, dtype=torch.int32)
    return _run_forward(trellis, scores, lengths, choices, best=True)[0], choices


def _run_forward(
    trellis: Trellis, scores: Tensor, lengths: Tensor, record: Tensor, best: bool
) -> tuple[Tensor, Tensor]:
    size, frames, _ = scores.shape
    totals = scores.new_empty(size, dtype=torch.float64)
    shifts = scores.new_empty(size, frames + 1, dtype=torch.float64)
    arguments = _arguments(trellis, trellis.incoming, scores, lengths)
    options = {"BEST": best, "REMEMBER": bool(record.numel()) and not best, **_TILE}
    launch(_graph_forward, (size,), record, shifts, totals, *arguments, **options)
    return totals, shifts


def _arguments(
    trellis: Trellis, edges: tuple[Tensor, ...], scores: Tensor, lengths: Tensor
) -> tuple[object, ...]:
    size, frames, units = scores.shape
    values = scores.new_full((size, 2, trellis.width), -torch.inf, dtype=torch.float64)
    levels = trellis.levels.expand(size, -1)
    sizes = frames, units, trellis.width, levels.shape[1] - 1
    return values, levels, trellis.unit, *edges, scores, lengths, *sizes


@triton.jit
def _sum_edges(
    values,
    first,
    neighbour,
    weight,
    node,
    inside,
    dtype: tl.constexpr,
    BEST: tl.constexpr,
    EDGES: tl.constexpr,
):
    """Return each node's log sum over its edges, or their maximum and the first edge to give it."""
    begin, end = tl.load(first + node, inside, 0), tl.load(first + node + 1, inside, 0)
    peak = tl.full(node.shape, -float("inf"), tl.float64)
    total, chosen = tl.zeros(node.shape, dtype), tl.zeros(node.shape, tl.int64)
    for step in range(0, tl.max(end - begin), EDGES):
        edge = begin[:, None] + step + tl.arange(0, EDGES)[None, :]
        live = edge < end[:, None]
        candidates = tl.load(values + tl.load(neighbour + edge, live, 0), live, -float("inf"))
        candidates += tl.load(weight + edge, live, 0.0)
        largest, place = tl.max(candidates, 1, return_indices=True)
        higher = tl.where(largest > peak, largest, peak)
        if BEST:
            chosen = tl.where(largest > peak, begin + step + place, chosen)
            higher += tl.sum(tl.where(candidates == candidates, 0.0, candidates), 1)  # keeps NaN
        else:
            shift = tl.where(higher == -float("inf"), 0.0, higher)
            total *= tl.exp((peak - shift).to(dtype))
            total += tl.sum(tl.exp((candidates - shift[:, None]).to(dtype)), 1)
        peak = higher
    if not BEST:
        peak += tl.log(tl.where(total == 0, 1.0, total))
    return peak, chosen


@triton.jit
def _commit(values, width, low, high, NODES: tl.constexpr):
    """Copy a level from the second half of `values`, where it was summed, to the first."""
    tl.debug_barrier()
    for tile in range(low, high, NODES):
        n = tile + tl.arange(0, NODES)
        tl.store(values + n, tl.load(values + width + n, n < high), n < high)
    tl.debug_barrier()


@triton.jit(do_not_specialize=["frames", "units", "width", "depth"])
def _graph_forward(
    record,
    shifts,
    totals,
    values,
    levels,
    unit,
    first,
    neighbour,
    weight,
    scores,
    lengths,
    frames,
    units,
    width,
    depth,
    BEST: tl.constexpr,
    REMEMBER: tl.constexpr,
    NODES: tl.constexpr,
    EDGES: tl.constexpr,
):
    """`record` takes the choices if BEST, and level 0 relative to `shifts` if REMEMBER."""
    b = tl.program_id(0).to(tl.int64)
    values, levels = values + b * 2 * width, levels + b * (depth + 1)
    dtype: tl.constexpr = scores.dtype.element_ty
    base = tl.load(levels)
    readers = tl.load(levels + 1) - base
    length = tl.load(lengths + b)
    for t in range(length + 1):
        now = b * (frames + 1) + t
        shift = tl.full([], -1e30, tl.float64)
        for level in range(depth - (t < length).to(tl.int32)):  # the end is wanted only at the end
            low, high = tl.load(levels + level) - base, tl.load(levels + level + 1) - base
            for tile in range(low, high, NODES):
                n = tile + tl.arange(0, NODES)
                inside = n < high
                fresh, chosen = _sum_edges(
                    values, first, neighbour, weight, base + n, inside, dtype, BEST, EDGES
                )
                reads = inside & (n > 0) & (n < readers) & (t > 0)
                read = tl.load(unit + base + n, reads, 0)
                fresh += tl.load(scores + (b * frames + t - 1) * units + read, reads, 0.0)
                fresh = tl.where((n == 0) & (t == 0), 0.0, fresh)
                shift = tl.maximum(shift, tl.max(tl.where(inside, fresh, -float("inf"))))
                tl.store(values + width + n, fresh, inside)
                if BEST:
                    tl.store(record + now * width + n, chosen, inside)
            _commit(values, width, low, high, NODES)
        if REMEMBER:
            tl.store(shifts + now, shift)
            for tile in range(0, readers, NODES):
                n = tile + tl.arange(0, NODES)
                tl.store(
                    record + now * width + n, tl.load(values + n, n < readers) - shift, n < readers
                )
    tl.store(totals + b, tl.load(values + tl.load(levels + depth) - base - 1))


@triton.jit(do_not_specialize=["frames", "units", "width", "depth"])
def _graph_backward(
    history,
    shifts,
    totals,
    occupancy,
    values,
    levels,
    unit,
    first,
    neighbour,
    weight,
    scores,
    lengths,
    frames,
    units,
    width,
    depth,
    NODES: tl.constexpr,
    EDGES: tl.constexpr,
):
    """Level 0 holds the next frame's values, with its scores, until it is summed itself."""
    b = tl.program_id(0).to(tl.int64)
    values, levels = values + b * 2 * width, levels + b * (depth + 1)
    dtype: tl.constexpr = scores.dtype.element_ty
    base, total = tl.load(levels), tl.load(totals + b)
    readers, end = tl.load(levels + 1) - base, tl.load(levels + depth) - base - 1
    length = tl.where(total == -float("inf"), 0, tl.load(lengths + b))
    for done in range(length):
        t = length - done
        now, frame = b * (frames + 1) + t, (b * frames + t - 1) * units
        for passed in range(depth):
            level = depth - 1 - passed
            low, high = tl.load(levels + level) - base, tl.load(levels + level + 1) - base
            for tile in range(low, high, NODES):
                n = tile + tl.arange(0, NODES)
                inside = n < high
                fresh, _ = _sum_edges(
                    values, first, neighbour, weight, base + n, inside, dtype, False, EDGES
                )
                fresh = tl.where((n == end) & (done == 0), 0.0, fresh)
                reads = inside & (n > 0) & (n < readers)
                read = frame + tl.load(unit + base + n, reads, 0)
                flow = tl.load(history + now * width + n, reads, -float("inf"))
                flow += fresh + (tl.load(shifts + now) - total)
                tl.atomic_add(occupancy + read, tl.exp(flow.to(dtype)), reads, sem="relaxed")
                tl.store(values + width + n, fresh + tl.load(scores + read, reads, 0.0), inside)
            _commit(values, width, low, high, NODES)
