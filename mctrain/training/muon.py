"""Muon (Jordan et al., 2024) for hidden matrices, inside one optimiser with AdamW for the rest."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mctrain.models.precision import has_fast_bfloat16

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
        self.update()
        return loss

    def update(self) -> None:
        for group in self.param_groups:
            if group.get("muon"):
                self._muon_step(group)
        super().step()

    @torch.no_grad()
    def _muon_step(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                by_shape[matrix.shape].append(matrix)
        for shape, matrices in by_shape.items():
            updates = orthogonalize(self._directions(matrices)).to(matrices[0].dtype)
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            rate = group["lr"] * _ADAMW_RMS * max(shape) ** 0.5
            torch._foreach_add_(matrices, updates.unbind(), alpha=-rate)

    def _directions(self, matrices: list[Any]) -> Tensor:
        """Takes the gradients, so that AdamW passes these matrices by."""
        gradients, momenta = [], []
        for matrix in matrices:
            state = self.state[matrix]
            if not state:  # AdamW wants a `step` in every state that it loads
                state.update(momentum=torch.zeros_like(matrix), step=torch.tensor(0.0))
            gradients.append(matrix.grad)
            momenta.append(state["momentum"])
            matrix.grad = None
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)
        return torch.stack(gradients)


def orthogonalize(matrices: Tensor) -> Tensor:
    """(N, rows, columns) with their singular values all brought near to 1."""
    x = matrices.div_(matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7))
    x = x.bfloat16() if has_fast_bfloat16(x.device) else x
    a, b, c = _NEWTON_SCHULZ
    is_tall = x.shape[1] > x.shape[2]
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x.mT @ x if is_tall else x @ x.mT
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        x = x @ factor if is_tall else factor @ x
    return x
