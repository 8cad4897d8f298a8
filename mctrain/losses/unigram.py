"""The simple loss's term `am_scale * log_softmax(am[t] + log(unigram))`, in plain PyTorch."""

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype
from mctrain.losses.band import Band


class UnigramTerm:
    """The unigram is the mean of `softmax(lm[u])` over the utterance's own positions."""

    def __init__(self, am: Tensor, lm: Tensor, band: Band, scale: float) -> None:
        dtype, present = score_dtype(am.dtype), band.position_mask()[..., None]
        # The floor keeps a token that every row masks out from giving a NaN gradient.
        lm = lm.to(dtype).where(present, 0).log_softmax(2).clamp(min=torch.finfo(dtype).min / 2)
        self._lm = lm.where(present, -torch.inf)
        # A sum serves for the mean, as the softmax ignores the factor between them.
        self._unigram = self._lm.logsumexp(1, keepdim=True)
        self._am = (am.where(band.frame_mask()[..., None], 0) + self._unigram).log_softmax(2)
        self._labels, self._scale = band.labels[:, None].expand(-1, am.shape[1], -1), scale

    def add_scores(self, blank: Tensor, symbol: Tensor) -> None:
        """Add the term to the arcs' scores (B,T,U+1)."""
        blank.add_(self._am[..., :1], alpha=self._scale)
        symbol.add_(self._am.gather(2, self._labels), alpha=self._scale)

    def add_gradients(
        self, blank: Tensor, symbol: Tensor, am_grad: Tensor, lm_grad: Tensor
    ) -> None:
        """Add the gradients of minus the term's sum, weighted by `blank` and `symbol` (B,T,U+1)."""
        grad = self._am.exp() * (blank + symbol).sum(2, keepdim=True)
        grad.scatter_add_(2, self._labels, -symbol)
        grad[..., 0] -= blank.sum(2)
        am_grad.add_(grad, alpha=self._scale)
        grad = grad.sum(1, keepdim=True) * (self._lm - self._unigram).exp()
        lm_grad.add_(grad - self._lm.exp() * grad.sum(2, keepdim=True), alpha=self._scale)
