"""The banded transducer recursion, and the choice of a band from its occupancies."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad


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
    """Sum over the paths from node (0,0) to node (T,U) of each utterance.

    `blank` and `symbol` (B,T,R) score the two arcs that leave node (t, starts[b,t] + r). No arc
    leaves a node outside that band, and no symbol arc leaves u = U. With d = `symbol_takes_frame`:

        alpha(t,u) = logaddexp(alpha(t-1,u) + blank(t-1,u), alpha(t-d,u-1) + symbol(t-d,u-1))

    Returns the losses -alpha(T,U), (B), and the gradients of alpha(T,U) by `blank` and `symbol`,
    which are the arcs' occupancies. Those are 0 in the padding, and wherever there is no path.
    `positions` is the padded U+1. Without `starts`, every frame starts at 0.

    With `best_only`, max takes the place of logaddexp, and the occupancies are 1 on the best path.
    Of two equal ways into a node it takes the blank, so that symbols come as early as they can.
    """
    frames, width = blank.shape[1:]
    device = blank.device
    # Step n holds the nodes (n - skew * u, u), which depend on step n - 1 alone.
    skew = 0 if symbol_takes_frame else 1
    u = torch.arange(positions, device=device)
    t = torch.arange(frames + skew * (positions - 1), device=device)[:, None] - skew * u
    frame = t.clamp(0, frames - 1)
    r = u.expand(len(blank), *t.shape) if starts is None else u - starts[:, frame]
    ends = target_lengths[:, None, None]
    inside = (t >= 0) & (t < frame_lengths[:, None, None]) & (r >= 0) & (r < width) & (u <= ends)
    index = (frame * width + r.clamp(0, width - 1)).flatten(1)
    present = torch.stack([inside, inside & (u < ends)])
    arcs = torch.stack([blank, symbol]).flatten(2).gather(2, index.expand(2, -1, -1))
    arcs = arcs.view_as(present).where(present, -torch.inf)

    final_step = frame_lengths + skew * target_lengths
    alpha = _alphas(arcs[0], arcs[1], torch.maximum if best_only else torch.logaddexp)
    total = alpha[torch.arange(len(blank), device=device), final_step, target_lengths]
    reached, at_end = alpha[:, :-1] + arcs, u == target_lengths[:, None]
    if best_only:
        flow = _trace(reached, final_step, at_end & (total != -torch.inf)[:, None])
    else:
        beta = _betas(arcs[0], arcs[1], final_step, at_end)
        onward = torch.stack([beta, pad(beta[..., 1:], (0, 1), value=-torch.inf)])
        reachable = total.where(total != -torch.inf, torch.inf)[:, None, None]
        flow = (reached + onward - reachable).exp().where(present, 0)
    occupancy = blank.new_zeros(2, len(blank), frames * width)
    occupancy.scatter_add_(2, index.expand(2, -1, -1), flow.flatten(2))
    return -total, occupancy[0].view_as(blank), occupancy[1].view_as(blank)


def _alphas(blank: Tensor, symbol: Tensor, merge: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Return the forward scores before each step, and after the last."""
    alpha = torch.full_like(blank[:, 0], -torch.inf)
    alpha[:, 0] = 0
    steps = [alpha]
    for stay, move in zip(blank.unbind(1), symbol.unbind(1), strict=True):
        alpha = merge(alpha + stay, _from_below(alpha + move))
        steps.append(alpha)
    return torch.stack(steps, 1)


def _from_below(scores: Tensor) -> Tensor:
    return pad(scores[..., :-1], (1, 0), value=-torch.inf)


def _trace(reached: Tensor, final_step: Tensor, at_end: Tensor) -> Tensor:
    """Mark the best path's arcs, from the scores (2,B,steps,U+1) with which each arc arrives."""
    came_up = _from_below(reached[1]) > reached[0]
    here, steps = torch.zeros_like(at_end), []
    for step in reversed(range(came_up.shape[1])):
        here = here | at_end & (final_step[:, None] == step + 1)
        steps.append(
            torch.stack([here & ~came_up[:, step], pad((here & came_up[:, step])[:, 1:], (0, 1))])
        )
        here = steps[-1].any(0)
    return torch.stack(steps[::-1], 2).to(reached.dtype)


def _betas(blank: Tensor, symbol: Tensor, final_step: Tensor, at_end: Tensor) -> Tensor:
    """Return the backward scores after each step."""
    beta = torch.full_like(blank[:, 0], -torch.inf)
    steps = []
    for step in reversed(range(blank.shape[1])):
        beta = beta.masked_fill(at_end & (final_step[:, None] == step + 1), 0)
        steps.append(beta)
        above = pad(beta[:, 1:], (0, 1), value=-torch.inf)
        beta = torch.logaddexp(blank[:, step] + beta, symbol[:, step] + above)
    return torch.stack(steps[::-1], 1)


def band_starts(
    blank: Tensor,
    symbol: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    width: int,
    max_step: int,
) -> Tensor:
    """Return (B,T): where each frame's `width` positions start, from the occupancies (B,T,U+1).

    A frame first takes the lowest s <= U + 1 - width to maximise
    `sum(blank[s : s + width]) - symbol[s - 1]` (Kuang et al., 2022, section 3.2), and the last
    frame takes the highest s. They then move so that they begin at 0 and rise by 0 to `max_step`.
    """
    last_starts = (target_lengths[:, None] + 1 - width).clamp(min=0)
    kept = blank.unfold(2, width, 1).sum(3)
    kept = kept - pad(symbol, (1, 0))[..., : kept.shape[2]]
    allowed = torch.arange(kept.shape[2], device=kept.device) <= last_starts[..., None]
    t = torch.arange(blank.shape[1], device=blank.device)
    best = kept.where(allowed, -torch.inf).argmax(2)
    best = best.where(t < frame_lengths[:, None] - 1, last_starts)
    return max_step * t - _suffix_min(max_step * t - _suffix_min(best)).clamp(min=0)


def _suffix_min(values: Tensor) -> Tensor:
    return values.flip(1).cummin(1).values.flip(1)
