"""The forward-backward of CTC's standard topology, in one kernel.

One program takes one utterance, with a lane for each text position. Scores add up in float64. Each
step loads what the next one needs, so that it does not wait for memory.
"""

# mypy: allow-untyped-defs

import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels.gpu.launch import from_lane, kernel, lanes, launch, load_wide
from mctrain.kernels.precision import score_dtype


def ctc_sums(
    scores: Tensor, labels: Tensor, frame_lengths: Tensor, target_lengths: Tensor, with_flows: bool
) -> list[Tensor]:
    (size, frames, vocabulary), positions = scores.shape, labels.shape[1]
    losses = scores.new_empty(size, dtype=score_dtype(scores.dtype))
    shares = losses.new_empty(size, frames, 2, positions) if with_flows else None
    flows = losses.new_zeros(size, frames, positions) if with_flows else None
    tensors = scores, labels, frame_lengths, target_lengths, losses, shares, flows
    launch(_ctc_sums, (size,), *tensors, frames, positions, vocabulary, **lanes(positions))
    return [losses] if flows is None else [losses, flows]


@triton.jit
def _merge(first, second, dtype: tl.constexpr):
    """Return the logaddexp, and the second score's share of it."""
    gap = tl.where(first == second, 0.0, second - first).to(dtype)
    ratio = tl.exp(-tl.abs(gap))
    merged = tl.where(gap > 0, second, first) + tl.log(1 + ratio)
    share = ratio / (1 + ratio)
    return merged, tl.where(gap > 0, 1 - share, share)


@triton.jit
def _read_frame(frame, exists, label, is_token):
    stay = load_wide(frame, exists, 0.0)
    return stay, load_wide(frame + label, exists & is_token, -float("inf"))


@triton.jit
def _read_shares(shares, t, positions, u, tokens):
    cells, wanted = shares + t * 2 * positions + u, (t >= 0) & (u <= tokens)
    return tl.load(cells, wanted, 0.0), tl.load(cells + positions, wanted, 0.0)


@kernel()
def _ctc_sums(
    scores,
    labels,
    frame_lengths,
    target_lengths,
    losses,
    shares,
    flows,
    frames,
    positions,
    vocabulary,
    LANES: tl.constexpr,
):
    dtype: tl.constexpr = losses.dtype.element_ty
    b, u = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    frame_count, tokens = tl.load(frame_lengths + b), tl.load(target_lengths + b)
    label = tl.load(labels + b * positions + u, u < tokens, 0)
    repeats = label == tl.load(labels + b * positions + u - 1, (u > 0) & (u < tokens), -1)
    scores += b * frames * vocabulary
    if flows is not None:
        shares += b * frames * 2 * positions

    blank = tl.where(u == 0, 0.0, -float("inf")).to(tl.float64)
    token = tl.full([LANES], -float("inf"), tl.float64)
    stay, move = _read_frame(scores, frame_count > 0, label, u < tokens)
    for t in range(frame_count):
        following = scores + (t + 1) * vocabulary
        next_stay, next_move = _read_frame(following, t + 1 < frame_count, label, u < tokens)
        arrived, from_token = _merge(blank, from_lane(token, u - 1, -float("inf"), LANES), dtype)
        held, entered = _merge(token, tl.where(repeats, blank, arrived), dtype)
        blank, token = arrived + stay, held + move
        stay, move = next_stay, next_move
        if flows is not None:
            tl.store(shares + t * 2 * positions + u, from_token, u <= tokens)
            tl.store(shares + (t * 2 + 1) * positions + u, entered, u <= tokens)
    ended, by_token = _merge(blank, from_lane(token, u - 1, -float("inf"), LANES), dtype)
    total = tl.sum(tl.where(u == tokens, ended, 0.0))
    tl.store(losses + b, -total)

    if flows is not None:
        tl.debug_barrier()  # another thread may have stored a lane's shares
        steps = tl.where(total == -float("inf"), 0, frame_count)
        in_blank = tl.where(u == tokens, 1 - by_token, 0.0)
        in_token = from_lane(tl.where(u == tokens, by_token, 0.0), u + 1, 0.0, LANES)
        from_below, entering = _read_shares(shares, steps - 1, positions, u, tokens)
        for done in range(steps):
            frame = steps - 1 - done
            next_below, next_entering = _read_shares(shares, frame - 1, positions, u, tokens)
            flow = tl.where(u == tokens, tl.sum(in_blank), in_token)
            tl.store(flows + (b * frames + frame) * positions + u, -flow, u <= tokens)
            entry = in_token * entering
            mass = in_blank + tl.where(repeats, 0.0, entry)
            moved = mass * from_below
            in_blank = mass - moved + tl.where(repeats, entry, 0.0)
            in_token = in_token - entry + from_lane(moved, u + 1, 0.0, LANES)
            from_below, entering = next_below, next_entering
