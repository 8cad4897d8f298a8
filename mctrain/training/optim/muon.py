"""Muon (Jordan et al., 2024) for hidden matrices, inside one optimiser with AdamW for the rest."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mctrain.errors import require
from mctrain.models.precision import has_fast_bfloat16

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5
_ADAMW_RMS = 0.2  # updates are scaled to AdamW's usual size, so that one rate serves both
Work = Callable[[], object]


class MuonAdamW(torch.optim.AdamW):
    """A group marked `muon` moves along its orthogonalised Nesterov momentum.

    It gives `torch.optim.Muon`'s updates, but takes matrices of one shape together, and stays in
    float32 on a device that would only emulate bfloat16. As in torch's fused optimisers, a step
    changes nothing if the attribute `found_inf` is a tensor that holds 1.

    Args:
        params: Parameter groups.
        lr: The rate of a group that gives none.
        betas: AdamW's.
        eps: AdamW's.
        weight_decay: Of a group that gives none.
        momentum: Muon's.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 3e-3,
        betas: tuple[float, float] = (0.9, 0.98),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        momentum: float = 0.95,
    ) -> None:
        require(0 <= momentum < 1, "momentum", "from 0 to below 1", momentum)
        super().__init__(params, lr, (betas[0], betas[1]), eps, weight_decay, fused=True)
        self._momentum = momentum
        self._updates: dict[int, _MuonUpdate] = {}  # for each group, by its number

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for number, group in enumerate(self.param_groups):
            if group.get("muon") and (busy := [p for p in group["params"] if p.grad is not None]):
                self._update(number, busy)(group, getattr(self, "found_inf", None))
        super().step()
        return loss

    def capture(self, record: Callable[[Work], Work]) -> None:
        """Have `record` turn Muon's many small kernels into one replay. No weight changes."""
        for number, group in enumerate(self.param_groups):
            if group.get("muon") and (trained := [p for p in group["params"] if p.requires_grad]):
                update = self._update(number, trained)
                update.is_skipped.fill_(True)
                update.run = record(update.run)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._updates.clear()

    def _update(self, number: int, matrices: list[Tensor]) -> "_MuonUpdate":
        known = self._updates.get(number)
        if not known or list(map(id, known.matrices)) != list(map(id, matrices)):
            self._updates[number] = _MuonUpdate(matrices, self.state, self._momentum)
        return self._updates[number]


class _MuonUpdate:
    """The update of some matrices. `run` reads all that varies from tensors at fixed addresses."""

    def __init__(self, matrices: list[Tensor], state: dict[Tensor, Any], momentum: float) -> None:
        self.matrices, self.momentum = matrices, momentum
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        self.stacks = []
        for members in by_shape.values():
            momenta = torch.stack([state[m].get("momentum", torch.zeros_like(m)) for m in members])
            for matrix, part in zip(members, momenta, strict=True):
                # AdamW wants a `step` in every state that it loads.
                state[matrix].update(momentum=part, step=torch.tensor(0.0))
            self.stacks.append((members, momenta, torch.zeros_like(momenta)))
        self.rate, self.decay = matrices[0].new_zeros(()), matrices[0].new_zeros(())
        self.is_skipped = matrices[0].new_zeros((), dtype=torch.bool)
        self.run: Work = self._compute

    @torch.no_grad()
    def __call__(self, group: dict[str, Any], found_inf: Tensor | None) -> None:
        """Takes the matrices' gradients, so that AdamW passes them by."""
        for members, _, gradients in self.stacks:
            torch.stack([matrix.grad for matrix in members], out=gradients)  # type: ignore[misc]
        for matrix in self.matrices:
            matrix.grad = None
        self.rate.fill_(group["lr"])
        self.decay.fill_(group["weight_decay"])
        if found_inf is None:
            self.is_skipped.fill_(False)
        else:
            self.is_skipped.copy_(found_inf)
        self.run()

    @torch.no_grad()
    def _compute(self) -> None:
        moves = (~self.is_skipped).float()
        rate = moves * self.rate
        torch._foreach_mul_(self.matrices, 1 - rate * self.decay)
        for members, momenta, gradients in self.stacks:
            gradients.masked_fill_(self.is_skipped, 0)
            momenta.lerp_(gradients, moves * (1 - self.momentum))
            gradients.copy_(orthogonalize(gradients.lerp_(momenta, self.momentum)))
            gradients.mul_(rate * (_ADAMW_RMS * max(members[0].shape) ** 0.5))
            torch._foreach_sub_(members, gradients.unbind())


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
