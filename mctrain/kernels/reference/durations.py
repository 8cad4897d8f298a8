"""The transducer recursion where each arc also draws a duration, as a TDT's does."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def duration_forward_backward(
    blank: Tensor,
    symbol: Tensor,
    duration: Tensor,
    durations: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    best_only: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As `forward_backward` over all positions, where an arc moves on by one of `durations` (D).

    `blank` and `symbol` are (B,T,U+1), and `duration` (B,T,U+1,D) adds to the score of either:

        alpha(t,u) = logsumexp over k, with d = durations[k], of
            alpha(t-d,u) + blank(t-d,u) + duration(t-d,u,k), if d > 0
            alpha(t-d,u-1) + symbol(t-d,u-1) + duration(t-d,u-1,k), if t < T

    Returns the losses -alpha(T,U), (B), and the occupancies by each of the three scores.
    Of equal ways into a node, `best_only` takes a blank, and then the shortest.
    """
    size, frames, positions = blank.shape
    t, u = (torch.arange(n, device=blank.device) for n in (frames + 1, positions))
    lengths, tokens = frame_lengths.view(-1, 1, 1, 1), target_lengths.view(-1, 1, 1, 1)
    # The 2D arcs into each node (t,u), blanks first: the cells that they leave, and their scores.
    is_symbol = torch.arange(2 * len(durations), device=blank.device) >= len(durations)
    moves, t, u = durations.repeat(2), t[:, None, None], u[:, None]
    from_t, from_u = t - moves, u - is_symbol.long()
    exists = (from_t >= 0) & (from_u >= 0) & (u <= tokens)
    exists = exists & torch.where(is_symbol, t < lengths, (t <= lengths) & (moves > 0))
    sources = from_t.clamp(0, frames - 1) * positions + from_u.clamp(min=0)
    arcs = sources * len(moves) + torch.arange(len(moves), device=blank.device)
    scores = torch.cat([blank[..., None] + duration, symbol[..., None] + duration], 3)
    scores = scores.flatten(1)[:, arcs].where(exists, -torch.inf).flatten(1, 2)
    sources, arcs = sources.flatten(0, 1), arcs.flatten(0, 1)

    alpha = pad(blank.new_zeros(size, 1), (0, len(sources) - 1), value=-torch.inf)
    shares, diagonals = torch.zeros_like(scores), _diagonals(frames, positions, blank.device)
    for nodes in diagonals:
        arriving = alpha[:, sources[nodes]] + scores[:, nodes]
        arriving = arriving.where(scores[:, nodes] != -torch.inf, -torch.inf)
        if best_only:
            alpha[:, nodes], best = arriving.max(2)
            shares[:, nodes] = torch.zeros_like(arriving).scatter_(2, best[..., None], 1)
        else:
            alpha[:, nodes] = arriving.logsumexp(2)
            shares[:, nodes] = arriving.softmax(2).where(arriving != -torch.inf, 0)

    ends = (frame_lengths * positions + target_lengths)[:, None]
    total = alpha.gather(1, ends)
    mass = torch.zeros_like(alpha).scatter_(1, ends, (total != -torch.inf).to(alpha.dtype))
    flow = blank.new_zeros(size, frames * positions * len(moves))
    for nodes in reversed(diagonals):
        through = mass[:, nodes, None] * shares[:, nodes]
        through = through.where(scores[:, nodes] != -torch.inf, 0).flatten(1)
        mass.index_add_(1, sources[nodes].flatten(), through)
        flow.index_add_(1, arcs[nodes].flatten(), through)
    by_blank, by_symbol = flow.view(*blank.shape, 2, len(durations)).unbind(3)
    return -total[:, 0], by_blank.sum(3), by_symbol.sum(3), by_blank + by_symbol


def _diagonals(frames: int, positions: int, device: torch.device) -> list[Tensor]:
    """Return the nodes of each t + u from 1 on, which depend only on those before."""
    spans = ((n, max(0, n - frames), min(n + 1, positions)) for n in range(1, frames + positions))
    return [
        n * positions - (positions - 1) * torch.arange(low, high, device=device)
        for n, low, high in spans
    ]
