"""Muon (Jordan et al., 2024) for hidden matrices, inside one optimiser with AdamW for the rest."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mctrain.training.precision import has_fast_bfloat16

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5
_ADAMW_RMS = 0.2  # updates are scaled to AdamW's usual size, so that one rate serves both


class MuonAdamW(torch.optim.AdamW):
    """A group marked `muon` moves along its orthogonalised Nesterov momentum.

    It gives `torch.optim.Muon`'s updates, but takes matrices of one shape together, and stays in
    float32 on a device that would only emulate bfloat16.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if group.get("muon"):
                self._muon_step(group)
        super().step()
        return loss

    @torch.no_grad()
    def _muon_step(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                by_shape[matrix.shape].append(matrix)
        for shape, matrices in by_shape.items():
            updates = orthogonalize(torch.stack([self._direction(m) for m in matrices]))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(update, alpha=-group["lr"] * _ADAMW_RMS * max(shape) ** 0.5)
                matrix.grad = None  # so that AdamW passes it by

    def _direction(self, matrix: Any) -> Tensor:
        state = self.state[matrix]
        if not state:  # AdamW wants a `step` in every state that it loads
            state.update(momentum=torch.zeros_like(matrix), step=torch.tensor(0.0))
        return matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)


def orthogonalize(matrices: Tensor) -> Tensor:
    """(N, rows, columns) with their singular values all brought near to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    x = x.bfloat16() if has_fast_bfloat16(x.device) else x
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
