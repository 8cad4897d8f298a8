"""The normaliser of the simple joiner: a matrix product in the log semiring."""

import torch
from torch import Tensor


def log_matmul(am: Tensor, lm: Tensor, frame_lengths: Tensor, target_lengths: Tensor) -> Tensor:
    """Return `logsumexp(am[b,t] + lm[b,u])`, (B,T,U+1), from am (B,T,V) and lm (B,U+1,V).

    It is differentiable, and exact however far apart the peaks of `am` and `lm` lie. Cells with
    t >= frame_lengths[b] or u > target_lengths[b] are 0, and padding has no effect.
    """
    frames = torch.arange(am.shape[1], device=am.device) < frame_lengths[:, None]
    positions = torch.arange(lm.shape[1], device=lm.device) <= target_lengths[:, None]
    am = am.where(frames[..., None], 0)
    lm = lm.where(positions[..., None], 0)
    columns = [(am + row[:, None]).logsumexp(2) for row in lm.unbind(1)]
    return torch.stack(columns, 2).where(frames[:, :, None] & positions[:, None], 0)
