"""The simple joiner's normaliser as a matrix product, for the numba and the Triton kernels.

    logsumexp(am[t] + lm[u]) = log(exp(am[t] - peak[t]) @ exp(lm[u] - peak[u])) + both peaks

Where the two rows peak so far apart that the product underflows, the cell is *lost*. The kernels
sum a lost cell, and its gradients, again in the log domain.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor


class Side(NamedTuple):
    """The N rows of `am` or of `lm`. All but `logits` are 0 in the padding."""

    logits: Tensor  # (B,N,V)
    lengths: Tensor  # (B)
    exps: Tensor  # (B,N,V): exp(logits - peaks)
    peaks: Tensor  # (B,N)
    normalisers: Tensor  # (B,N): logsumexp(logits)


class FactoredJoiner(ABC):
    """`reference.SimpleJoiner`, given three kernels."""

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
        self.am = self._exponentiate(am.contiguous(), frame_lengths)
        self.lm = self._exponentiate(lm.contiguous(), position_lengths)
        self.labels, self.scales = labels, (float(joint_scale), float(lm_scale))
        # The products of the exponentials, which `_score` turns into their inverses.
        self.inverses = self.am.exps @ self.lm.exps.mT
        self.blank, self.symbol, self.normalisers = (
            torch.empty_like(self.inverses) for _ in range(3)
        )
        self._score()

    def gradients(self, blank: Tensor, symbol: Tensor, dtype: torch.dtype) -> list[Tensor]:
        ratios = (blank + symbol).mul_(self.inverses)
        grads = []
        for is_lm, side, other in (False, self.am, self.lm), (True, self.lm, self.am):
            products = (ratios.mT if is_lm else ratios) @ other.exps
            grad = products if dtype == products.dtype else torch.empty_like(products, dtype=dtype)
            self._differentiate(is_lm, side, other, products, blank, symbol, grad)
            grads.append(grad)
        return grads

    @abstractmethod
    def _exponentiate(self, logits: Tensor, lengths: Tensor) -> Side: ...

    @abstractmethod
    def _score(self) -> None:
        """Fill in the scores and normalisers, and invert the products. A lost cell gets 0."""

    @abstractmethod
    def _differentiate(
        self,
        is_lm: bool,
        side: Side,
        other: Side,
        products: Tensor,
        blank: Tensor,
        symbol: Tensor,
        grad: Tensor,
    ) -> None:
        """Write the gradient by one side. The normalisers' part is `products * side.exps`."""
