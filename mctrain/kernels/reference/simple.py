"""The arc scores of the simple joiner, which adds two rows of logits, and their gradients."""

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype


class SimpleJoiner:
    """`blank` and `symbol` (B,T,U+1) score token 0 and `labels` (B,U+1) in each cell, by

        joint_scale * log_softmax(am[t] + lm[u]) + lm_scale * log_softmax(lm[u])

    `am` is (B,T,V) and `lm` (B,U+1,V). The scores are exact however far apart the peaks of the two
    lie. They are 0 past `frame_lengths` and `position_lengths`, and padding has no effect.
    """

    def __init__(
        self,
        am: Tensor,
        lm: Tensor,
        labels: Tensor,
        frame_lengths: Tensor,
        position_lengths: Tensor,
        joint_scale: float,
        lm_scale: float,
    ) -> None:
        frames = torch.arange(am.shape[1], device=am.device) < frame_lengths[:, None]
        positions = torch.arange(lm.shape[1], device=lm.device) < position_lengths[:, None]
        self._am = am.to(score_dtype(am.dtype)).where(frames[..., None], 0)
        self._lm = lm.to(self._am.dtype).where(positions[..., None], 0).log_softmax(2)
        self._pairs = torch.stack([torch.zeros_like(labels), labels], 2)
        self._joint_scale, self._lm_scale = joint_scale, lm_scale
        columns = []
        for row, pair in zip(self._lm.unbind(1), self._pairs.unbind(1), strict=True):
            joint = self._am - (self._am + row[:, None]).logsumexp(2, keepdim=True)
            scores = joint_scale * joint + (joint_scale + lm_scale) * row[:, None]
            columns.append(scores.take_along_dim(pair[:, None], 2))
        present = frames[:, :, None] & positions[:, None]
        self.blank, self.symbol = (x.where(present, 0) for x in torch.stack(columns, 2).unbind(3))

    def gradients(self, blank: Tensor, symbol: Tensor, dtype: torch.dtype) -> list[Tensor]:
        """Return in `dtype` the gradients by `am` and `lm` of minus the scores' weighted sum.

        The weights `blank` and `symbol` (B,T,U+1) must be 0 in the padding.
        """
        am_grad, lm_grad = torch.zeros_like(self._am), torch.zeros_like(self._lm)
        for u, weights in enumerate(torch.stack([blank, symbol], 3).unbind(2)):
            row, total = self._lm[:, u, None], weights.sum(2, keepdim=True)
            pairs = self._pairs[:, u, None].expand_as(weights)
            taken = torch.zeros_like(am_grad).scatter_add_(2, pairs, weights)
            joint = self._joint_scale * (total * (self._am + row).softmax(2) - taken)
            am_grad += joint
            lm_grad[:, u] = (joint + self._lm_scale * (total * row.exp() - taken)).sum(1)
        return [am_grad.to(dtype), lm_grad.to(dtype)]
