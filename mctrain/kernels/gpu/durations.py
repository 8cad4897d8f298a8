"""The transducer recursion where each arc also draws a duration, as a TDT's does.

As in `transducer`, at step n the lane of position u holds node (n - u, u). An arc may come from
many steps before, so the nodes' values go through memory, with a barrier after each step.
"""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels.gpu.launch import kernel, lanes, launch
from mctrain.kernels.gpu.transducer import logaddexp


def duration_forward_backward(
    blank: Tensor,
    symbol: Tensor,
    duration: Tensor,
    durations: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    best_only: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    size, frames, positions, count = duration.shape
    nodes = size, frames + 1, positions
    alphas, masses = blank.new_empty(2, *nodes, dtype=torch.float64)
    choices = blank.new_empty(nodes, dtype=torch.int32) if best_only else None
    losses, flow = blank.new_empty(size), blank.new_zeros(*duration.shape, 2)
    scores = (x.contiguous() for x in (blank, symbol, duration))
    lattice = *scores, durations, frame_lengths, target_lengths, alphas, choices
    sizes, options = (frames, positions, count), lanes(positions)
    launch(_duration_forward, (size,), *lattice, losses, *sizes, **options)
    launch(_duration_backward, (size,), *lattice, masses, flow, *sizes, **options)
    by_blank, by_symbol = flow.unbind(4)
    return losses, by_blank.sum(3), by_symbol.sum(3), by_blank + by_symbol


@triton.jit
def _exists(t, u, move, is_symbol, frame_count, tokens):
    """Return whether an arc of `move` frames leaves node (t,u)."""
    inside = (t >= 0) & (u >= 0) & (u + is_symbol <= tokens)
    return inside & (t + move + is_symbol <= frame_count) & (move + is_symbol > 0)


@triton.jit
def _score(blank, symbol, duration, cells, k, count, is_symbol, exists):
    token = tl.load(blank + cells, exists & (is_symbol == 0), 0.0)
    token += tl.load(symbol + cells, exists & (is_symbol == 1), 0.0)
    return token + tl.load(duration + cells * count + k, exists, -float("inf"))


@kernel()
def _duration_forward(
    blank,
    symbol,
    duration,
    durations,
    frame_lengths,
    target_lengths,
    alphas,
    choices,
    losses,
    frames,
    positions,
    count,
    LANES: tl.constexpr,
):
    b, u = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    frame_count, tokens = tl.load(frame_lengths + b), tl.load(target_lengths + b)
    for step in range(frame_count + tokens + 1):
        t = step - u
        alpha = tl.where((t == 0) & (u == 0), 0.0, -float("inf")).to(tl.float64)
        choice = tl.full([LANES], -1, tl.int32)
        for arc in range(2 * count):
            is_symbol, k = arc // count, arc % count
            move = tl.load(durations + k)
            exists = _exists(t - move, u - is_symbol, move, is_symbol, frame_count, tokens)
            cells = (b * frames + t - move) * positions + u - is_symbol
            score = _score(blank, symbol, duration, cells, k, count, is_symbol, exists)
            arriving = tl.load(alphas + cells + b * positions, exists, 0.0) + score
            if choices is not None:
                choice = tl.where(arriving > alpha, arc, choice).to(tl.int32)
                alpha = tl.maximum(alpha, arriving, propagate_nan=tl.PropagateNan.ALL)
            else:
                alpha = logaddexp(alpha, arriving, score.dtype)
        nodes = (b * (frames + 1) + t) * positions + u
        inside = (t >= 0) & (t <= frame_count) & (u <= tokens)
        tl.store(alphas + nodes, alpha, inside)
        if choices is not None:
            tl.store(choices + nodes, choice, inside)
        tl.debug_barrier()
    tl.store(losses + b, -tl.load(alphas + (b * (frames + 1) + frame_count) * positions + tokens))


@kernel()
def _duration_backward(
    blank,
    symbol,
    duration,
    durations,
    frame_lengths,
    target_lengths,
    alphas,
    choices,
    masses,
    flow,
    frames,
    positions,
    count,
    LANES: tl.constexpr,
):
    b, u = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    frame_count, tokens = tl.load(frame_lengths + b), tl.load(target_lengths + b)
    for done in range(frame_count + tokens + 1):
        t = frame_count + tokens - done - u
        cells = (b * frames + t) * positions + u
        nodes, inside = cells + b * positions, (t >= 0) & (t <= frame_count) & (u <= tokens)
        alpha = tl.load(alphas + nodes, inside, -float("inf"))
        is_reached = alpha != -float("inf")
        mass = (is_reached & (t == frame_count) & (u == tokens)).to(tl.float64)
        for arc in range(2 * count):
            is_symbol, k = arc // count, arc % count
            move = tl.load(durations + k)
            exists = _exists(t, u, move, is_symbol, frame_count, tokens) & is_reached
            ends = nodes + move * positions + is_symbol
            through = tl.load(masses + ends, exists, 0.0)
            exists = exists & (through != 0)
            if choices is not None:
                through = tl.where(tl.load(choices + ends, exists, -1) == arc, through, 0.0)
            else:
                score = _score(blank, symbol, duration, cells, k, count, is_symbol, exists)
                gap = tl.where(exists, alpha, 0.0) + score - tl.load(alphas + ends, exists, 0.0)
                through *= tl.exp(gap.to(score.dtype))
            tl.store(flow + (cells * count + k) * 2 + is_symbol, through, exists)
            mass += through
        tl.store(masses + nodes, mass, inside)
        tl.debug_barrier()
