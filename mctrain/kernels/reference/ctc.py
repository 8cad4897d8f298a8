"""The forward-backward of CTC's standard topology."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from mctrain.kernels.precision import score_dtype


def ctc_sums(
    scores: Tensor, labels: Tensor, frame_lengths: Tensor, target_lengths: Tensor, with_flows: bool
) -> list[Tensor]:
    """Return the losses (B) of `labels` (B,U+1) under `scores` (B,T,V), which need not sum to 1.

    Position u has two states: the blank before token u, and that token. On each frame

        arrived(u) = logaddexp(blank(u), token(u-1))
        blank'(u)  = arrived(u) + score(0)
        token'(u)  = logaddexp(token(u), entry(u)) + score(label(u))

    where entry(u) is arrived(u), or blank(u) if label u repeats label u-1. The loss is -arrived(U).

    `with_flows` adds (B,T,U+1): the losses' gradients by each frame's score of `labels`. Blank's is
    at u = U. They are 0 in the padding, and where there is no path. They come from sending the
    whole probability back, and dividing it at each logaddexp as the forward pass did.
    """
    dtype, u = score_dtype(scores.dtype), torch.arange(labels.shape[1], device=labels.device)
    is_token, is_end = u < target_lengths[:, None], u == target_lengths[:, None]
    repeats = labels == pad(labels[:, :-1], (1, 0), value=-1)
    token = torch.full(labels.shape, -torch.inf, dtype=dtype, device=labels.device)
    blank, shares = token.masked_fill(u == 0, 0), []
    for t, frame in enumerate(scores.unbind(1)):
        arrived, from_token = _merge(blank, pad(token[:, :-1], (1, 0), value=-torch.inf))
        held, entered = _merge(token, blank.where(repeats, arrived))
        inside = (t < frame_lengths)[:, None]
        blank = (arrived + frame[:, :1]).where(inside, blank)
        token = (held + frame.gather(1, labels).where(is_token, -torch.inf)).where(inside, token)
        shares.append((inside, from_token, entered))
    arrived, from_token = _merge(blank, pad(token[:, :-1], (1, 0), value=-torch.inf))
    losses = -arrived.where(is_end, 0).sum(1)
    if not with_flows:
        return [losses]

    mass = (is_end & (losses != torch.inf)[:, None]).to(dtype)
    blank, token, flows = mass * (1 - from_token), pad((mass * from_token)[:, 1:], (0, 1)), []
    for inside, from_token, entered in reversed(shares):
        flows.append(-token.where(~is_end, blank.sum(1, keepdim=True)).where(inside, 0))
        entry = token * entered
        mass = blank + entry * ~repeats
        blank = (mass * (1 - from_token) + entry * repeats).where(inside, blank)
        token = (token - entry + pad((mass * from_token)[:, 1:], (0, 1))).where(inside, token)
    return [losses, torch.stack(flows[::-1], 1)]


def _merge(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logaddexp, and the second score's share of it."""
    return torch.logaddexp(first, second), (second - first).where(first != second, 0).sigmoid()
