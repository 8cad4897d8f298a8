"""The banded transducer recursion, and the choice of a band from its occupancies.

One program takes one utterance, with a lane for each text position u. At step n the lane holds node
(n - skew * u, u), which depends only on its own and its neighbour's node of the step before.
Scores add up in float64; the costly exp and log of their differences keep the inputs' precision.
"""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels.gpu.launch import from_lane, kernel, lanes, launch, tile_indices


def forward_backward(
    blank: Tensor,
    symbol: Tensor,
    starts: Tensor | None,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    positions: int,
    symbol_takes_frame: bool,
    best_only: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    size, frames, width = blank.shape
    totals, losses = blank.new_empty(size, dtype=torch.float64), blank.new_empty(size)
    alphas = blank.new_empty(blank.shape, dtype=torch.float64)
    blank_flow, symbol_flow = blank.new_zeros(2, *blank.shape)
    lattice = blank.contiguous(), symbol.contiguous(), starts, frame_lengths, target_lengths, alphas
    options = {"SKEW": int(not symbol_takes_frame), "BEST": best_only, **lanes(positions)}
    launch(_forward, (size,), *lattice, totals, losses, frames, width, **options)
    launch(_backward, (size,), *lattice, totals, blank_flow, symbol_flow, frames, width, **options)
    return losses, blank_flow, symbol_flow


@triton.jit
def _arcs(blank, symbol, starts, first_frame, t, u, frame_count, tokens, width):
    """Return the offsets of the nodes (t,u), which are in the band, and their arcs' scores."""
    inside = (t >= 0) & (t < frame_count) & (u <= tokens)
    r = u
    if starts is not None:
        r = u - tl.load(starts + first_frame + t, inside, 0)
    inside = inside & (r >= 0) & (r < width)
    cells = (first_frame + t) * width + r
    stay = tl.load(blank + cells, inside, -float("inf"))
    move = tl.load(symbol + cells, inside & (u < tokens), -float("inf"))
    return cells, inside, stay, move


@triton.jit
def _from_lane(scores, lane, LANES: tl.constexpr):
    return from_lane(scores, lane, -float("inf"), LANES)


@triton.jit
def logaddexp(a, b, dtype: tl.constexpr):
    gap = tl.where(a == b, 0.0, tl.abs(a - b)).to(dtype)
    return tl.maximum(a, b) + tl.log(1 + tl.exp(-gap))


@kernel()
def _forward(
    blank,
    symbol,
    starts,
    frame_lengths,
    target_lengths,
    alphas,
    totals,
    losses,
    frames,
    width,
    SKEW: tl.constexpr,
    BEST: tl.constexpr,
    LANES: tl.constexpr,
):
    b, u = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    frame_count, tokens = tl.load(frame_lengths + b), tl.load(target_lengths + b)
    alpha = tl.where(u == 0, 0.0, -float("inf")).to(tl.float64)
    for step in range(frame_count + SKEW * tokens):
        cells, inside, stay, move = _arcs(
            blank, symbol, starts, b * frames, step - SKEW * u, u, frame_count, tokens, width
        )
        tl.store(alphas + cells, alpha, inside)
        by_blank, by_symbol = alpha + stay, _from_lane(alpha + move, u - 1, LANES)
        if BEST:
            alpha = tl.maximum(by_blank, by_symbol, propagate_nan=tl.PropagateNan.ALL)
        else:
            alpha = logaddexp(by_blank, by_symbol, stay.dtype)
    total = tl.sum(tl.where(u == tokens, alpha, 0.0))
    tl.store(totals + b, total)
    tl.store(losses + b, -total)


@kernel()
def _backward(
    blank,
    symbol,
    starts,
    frame_lengths,
    target_lengths,
    alphas,
    totals,
    blank_flow,
    symbol_flow,
    frames,
    width,
    SKEW: tl.constexpr,
    BEST: tl.constexpr,
    LANES: tl.constexpr,
):
    b, u = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    frame_count, tokens = tl.load(frame_lengths + b), tl.load(target_lengths + b)
    total = tl.load(totals + b)
    steps = tl.where(total == -float("inf"), 0, frame_count + SKEW * tokens)
    beta = tl.where(u == tokens, 0.0, -float("inf")).to(tl.float64)
    for done in range(steps):
        t = steps - 1 - done - SKEW * u
        cells, inside, stay, move = _arcs(
            blank, symbol, starts, b * frames, t, u, frame_count, tokens, width
        )
        alpha = tl.load(alphas + cells, inside, 0.0)
        if BEST:  # beta is then 0 on the path, and -inf off it
            came_up = _from_lane(alpha + move, u - 1, LANES) > alpha + stay
            by_blank = tl.where(came_up, -float("inf"), beta)
            by_symbol = _from_lane(tl.where(came_up, beta, -float("inf")), u + 1, LANES)
            before = tl.zeros_like(alpha)
        else:
            by_blank, by_symbol = stay + beta, move + _from_lane(beta, u + 1, LANES)
            before = alpha - total
        tl.store(blank_flow + cells, tl.exp((before + by_blank).to(stay.dtype)), inside)
        tl.store(symbol_flow + cells, tl.exp((before + by_symbol).to(stay.dtype)), inside)
        beta = logaddexp(by_blank, by_symbol, stay.dtype)


def band_starts(
    blank: Tensor,
    symbol: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    width: int,
    max_step: int,
) -> Tensor:
    size, frames, positions = blank.shape
    best, starts = frame_lengths.new_empty(size, frames), frame_lengths.new_empty(size, frames)
    grid, sizes = (size, triton.cdiv(frames, 16)), (frames, positions, width)
    launch(_best_windows, grid, blank, symbol, target_lengths, best, *sizes, ROWS=16, COLUMNS=128)
    lengths = frame_lengths, target_lengths
    launch(_connect, (size,), best, *lengths, starts, frames, width, max_step, num_warps=1)
    return starts


@kernel()
def _best_windows(
    blank,
    symbol,
    target_lengths,
    best,
    frames,
    positions,
    width,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    b, t = tl.program_id(0).to(tl.int64), tile_indices(1, ROWS)
    last_start = tl.maximum(tl.load(target_lengths + b) + 1 - width, 0)
    best_start = tl.zeros([ROWS], tl.int64)
    best_kept = tl.full([ROWS], -float("inf"), tl.float32)
    for first in range(0, last_start + 1, COLUMNS):
        start = first + tl.arange(0, COLUMNS)[None, :]
        cells = (b * frames + t[:, None]) * positions + start
        allowed = (t[:, None] < frames) & (start <= last_start)
        kept = -tl.load(symbol + cells - 1, allowed & (start > 0), 0.0).to(tl.float32)
        for r in range(width):
            kept += tl.load(blank + cells + r, allowed, -float("inf")).to(tl.float32)
        most, where = tl.max(kept, 1, return_indices=True)
        # With NaN occupancies, `where` may be any column.
        candidate = tl.minimum(first + where, last_start)
        best_start = tl.where(most > best_kept, candidate, best_start)
        best_kept = tl.maximum(most, best_kept)
    tl.store(best + b * frames + t, best_start, t < frames)


@kernel()
def _connect(best, frame_lengths, target_lengths, starts, frames, width, max_step):
    b = tl.program_id(0).to(tl.int64)
    last_frame = tl.load(frame_lengths + b) - 1
    last_start = tl.maximum(tl.load(target_lengths + b) + 1 - width, 0)
    lowest, lag = last_start, max_step.to(tl.int64) * frames
    for done in range(frames):
        t = (frames - 1 - done).to(tl.int64)
        lowest = tl.minimum(lowest, tl.load(best + b * frames + t, t < last_frame, last_start))
        lag = tl.minimum(lag, max_step * t - lowest)
        tl.store(starts + b * frames + t, max_step * t - tl.maximum(lag, 0))
