"""The forward-backward over a graph, in the log and the max semiring.

Each utterance has a team of programs (see `teams`), which share each level's tasks (see
`schedule`). Nodes' values are in float64, in global memory, with a row for each frame in use.
"""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels.gpu import schedule, teams
from mctrain.kernels.gpu.launch import kernel, launch
from mctrain.kernels.gpu.schedule import ScheduledTrellis
from mctrain.kernels.gpu.teams import count_as_done, draw_ticket, join_team, wait_for

# When gradients must repeat, occupancies add up as whole multiples of this, in any order.
_QUANTUM = tl.constexpr(2.0**-60)
_TILE, _WIDTHS = tl.constexpr(schedule.TILE), tl.constexpr(schedule.WIDTHS)


def graph_sums(
    trellis: ScheduledTrellis, scores: Tensor, lengths: Tensor, with_occupancy: bool
) -> tuple[Tensor, Tensor | None]:
    slots = scores.shape[1] + 1 if with_occupancy else 2
    totals, alphas = _forward(trellis, scores, lengths, slots, None)
    if not with_occupancy:
        return totals, None
    repeatable = torch.are_deterministic_algorithms_enabled()
    occupancy = scores.new_zeros(scores.shape, dtype=torch.int64 if repeatable else None)
    betas = alphas.new_full((len(scores), 3, trellis.width), -torch.inf)
    tensors = scores, lengths, totals, alphas, betas, occupancy
    _in_teams(_graph_backward, trellis, trellis.outgoing, *tensors)
    if repeatable:
        quanta = torch.where(totals.isnan(), torch.nan, _QUANTUM.value)
        occupancy = occupancy.to(scores.dtype).mul_(quanta[:, None, None])
    return totals, occupancy


def graph_viterbi(
    trellis: ScheduledTrellis, scores: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    size, frames, _ = scores.shape
    choices = scores.new_zeros(size, frames + 1, trellis.width, dtype=torch.int32)
    return _forward(trellis, scores, lengths, 2, choices)[0], choices


def _forward(
    trellis: ScheduledTrellis, scores: Tensor, lengths: Tensor, slots: int, choices: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the totals, and the values (B,slots,width) of each frame t at t % slots."""
    totals = scores.new_empty(len(scores), dtype=torch.float64)
    alphas = totals.new_empty(len(scores), slots, trellis.width)
    tensors = scores, lengths, totals, alphas, choices
    _in_teams(_graph_forward, trellis, trellis.incoming, *tensors, slots)
    return totals, alphas


def _in_teams(
    function: triton.KernelInterface,
    trellis: ScheduledTrellis,
    plan: schedule.Schedule,
    scores: Tensor,
    *rest: object,
) -> None:
    team, counters = teams.form_teams(len(scores), plan.parallel, scores.device)
    sizes = len(trellis.levels), trellis.width, *scores.shape
    # With 128 registers a thread, a core holds two programs. float64 would spill.
    options = {"num_warps": 8, "maxnreg": 255 if scores.dtype == torch.float64 else 128}
    launch(function, (team * len(scores),), counters, *plan[:5], scores, *rest, *sizes, **options)


@triton.jit
def _tasks_of(first_task, tasks, graph):
    """Return the graph's tasks, and how many each frame has. The end's is done only once."""
    first = tl.load(first_task + graph)
    return tasks + first * 5, tl.load(first_task + graph + 1) - first - 1


@triton.jit
def _nodes_of(task, nodes, NODES: tl.constexpr):
    """Return which lanes have a node, and its number, first edge, edge count and unit."""
    inside = tl.arange(0, NODES) < tl.load(task + 1)
    rows = nodes + (tl.load(task) + tl.arange(0, NODES)) * 4
    number, begin = tl.load(rows, inside, 0), tl.load(rows + 1, inside, 0)
    return inside, number, begin, tl.load(rows + 2, inside, 0), tl.load(rows + 3, inside, 0)


@triton.jit
def _sum_edges(
    values,
    neighbour,
    weight,
    begin,
    degree,
    dtype: tl.constexpr,
    BEST: tl.constexpr,
    EDGES: tl.constexpr,
):
    """Return each node's log sum over its edges, or their maximum and the first edge to give it."""
    peak = tl.full(begin.shape, -float("inf"), tl.float64)
    total, chosen = tl.zeros(begin.shape, dtype), tl.zeros(begin.shape, tl.int32)
    # The tile is flat until it is loaded, which spares moving its addresses between threads.
    firsts = tl.ravel(begin[:, None] + tl.arange(0, EDGES)[None, :])
    remaining = tl.ravel(degree[:, None] - tl.arange(0, EDGES)[None, :])
    for step in range(0, tl.max(degree), EDGES):
        edge, live = firsts + step, remaining > step
        flat = tl.load(values + tl.load(neighbour + edge, live, 0), live, -float("inf"))
        candidates = tl.reshape(flat + tl.load(weight + edge, live, 0.0), _TILE // EDGES, EDGES)
        if BEST:
            largest, place = tl.max(candidates, 1, return_indices=True)
            chosen = tl.where(largest > peak, begin + step + place, chosen)
            higher = tl.where(largest > peak, largest, peak)
            higher += tl.sum(tl.where(candidates == candidates, 0.0, candidates), 1)  # keeps NaN
        else:
            largest = tl.max(candidates, 1)
            higher = tl.where(largest > peak, largest, peak)
            shift = tl.where(higher == -float("inf"), 0.0, higher)
            total *= tl.exp((peak - shift).to(dtype))
            total += tl.sum(tl.exp((candidates - shift[:, None]).to(dtype)), 1)
        peak = higher
    if not BEST:
        peak += tl.log(tl.where(total == 0, 1.0, total))
    return peak, chosen


@kernel()
def _graph_forward(
    counters,
    first_task,
    tasks,
    nodes,
    neighbour,
    weight,
    scores,
    lengths,
    totals,
    alphas,
    choices,
    slots,
    graphs,
    width,
    size,
    frames,
    units,
):
    dtype: tl.constexpr = scores.dtype.element_ty
    b, counters, shared = join_team(counters, size)
    tasks, per_frame = _tasks_of(first_task, tasks, b % graphs)
    length = tl.load(lengths + b)
    last_ticket = (length + 1) * per_frame
    ticket = draw_ticket(counters, shared, tl.full([], -1, tl.int64))
    while ticket <= last_ticket:
        t = tl.minimum(ticket // per_frame, length)
        task = tasks + (ticket - t * per_frame) * 5
        reads = tl.load(task + 4)
        source = alphas + (b * slots + (t + slots - reads) % slots) * width
        for shape in tl.static_range(3):
            if tl.load(task + 2) == _WIDTHS[shape]:
                inside, n, begin, degree, unit = _nodes_of(task, nodes, _TILE // _WIDTHS[shape])
                is_reader = inside & (n > 0) & (reads > 0) & (t > 0)
                score = tl.load(scores + (b * frames + t - 1) * units + unit, is_reader, 0.0)
                degree = tl.where(t >= reads, degree, 0)  # no frame comes before the first
                wait_for(counters, shared, t * per_frame + tl.load(task + 3))
                value, chosen = _sum_edges(
                    source,
                    neighbour,
                    weight,
                    begin,
                    degree,
                    dtype,
                    choices is not None,
                    _WIDTHS[shape],
                )
                value = tl.where((n == 0) & (t == 0), 0.0, value + score)
                tl.store(alphas + (b * slots + t % slots) * width + n, value, inside)
                tl.store(totals + b + 0 * n, value, inside & (ticket == last_ticket))
                if choices is not None:
                    tl.store(choices + (b * (frames + 1) + t) * width + n, chosen, inside)
        count_as_done(counters, shared)
        ticket = draw_ticket(counters, shared, ticket)


@kernel()
def _graph_backward(
    counters,
    first_task,
    tasks,
    nodes,
    neighbour,
    weight,
    scores,
    lengths,
    totals,
    alphas,
    betas,
    occupancy,
    graphs,
    width,
    size,
    frames,
    units,
):
    """A row of `betas` has one frame's later levels, and the next frame's level 0 with its scores.

    Frames take rows 0 and 1 in turn. The last frame, where alone the end counts, takes row 2.
    """
    dtype: tl.constexpr = scores.dtype.element_ty
    b, counters, shared = join_team(counters, size)
    tasks, per_frame = _tasks_of(first_task, tasks, b % graphs)
    total = tl.load(totals + b)
    length = tl.where(total == -float("inf"), 0, tl.load(lengths + b))
    ticket = draw_ticket(counters, shared, tl.full([], -1, tl.int64))
    while ticket <= length * per_frame:
        done = tl.maximum(ticket - 1, 0) // per_frame
        t, task = length - done, tasks + (ticket - done * per_frame) * 5
        reads = tl.load(task + 4) > 0
        source = betas + (b * 3 + tl.where(done == 0, 2, t % 2)) * width
        target = (
            betas + (b * 3 + tl.where(reads, (t + 1) % 2, tl.where(done == 0, 2, t % 2))) * width
        )
        for shape in tl.static_range(3):
            if tl.load(task + 2) == _WIDTHS[shape]:
                inside, n, begin, degree, unit = _nodes_of(task, nodes, _TILE // _WIDTHS[shape])
                is_reader, read = inside & (n > 0) & reads, (b * frames + t - 1) * units + unit
                score = tl.load(scores + read, is_reader, 0.0)
                alpha = tl.load(alphas + (b * (frames + 1) + t) * width + n, is_reader, 0.0)
                wait_for(counters, shared, done * per_frame + tl.load(task + 3))
                value, _ = _sum_edges(
                    source, neighbour, weight, begin, degree, dtype, False, _WIDTHS[shape]
                )
                value = tl.where(ticket == 0, 0.0, value)
                tl.store(target + n, value + score, inside)
                flow = tl.exp((alpha + value - total).to(dtype))
                if occupancy.dtype.element_ty == tl.int64:
                    flow = (flow * (1 / _QUANTUM)).to(tl.int64)
                tl.atomic_add(occupancy + read, flow, is_reader, sem="relaxed")
        count_as_done(counters, shared)
        ticket = draw_ticket(counters, shared, ticket)
