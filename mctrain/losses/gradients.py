"""Join losses whose gradients are worked out by hand to autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mctrain.tensor_checks import check_choice

Gradients = Sequence[Tensor | None]


def reduce(losses: Tensor, reduction: str) -> Tensor:
    check_reduction(reduction)
    return losses.sum() if reduction == "sum" else losses


def check_reduction(reduction: str) -> None:
    check_choice("reduction", reduction, ("none", "sum"))


def needs_gradients(*inputs: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)


def with_backward(
    loss: Tensor,
    inputs: Sequence[Tensor | None],
    backward: Callable[..., Gradients],
    saved: Sequence[Tensor | None],
) -> Tensor:
    """Return `loss`, whose gradients by `inputs` are `backward(upstream gradient, *saved)`.

    Autograd holds `saved`: it notices writes to them, and frees them after the backward pass.
    """
    return _WithBackward.apply(loss, backward, saved, *inputs)


class _WithBackward(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, loss: Tensor, backward: Callable[..., Gradients], saved: Gradients, *_: Any
    ) -> Tensor:
        ctx.find_gradients = backward
        ctx.save_for_backward(*saved)
        return loss.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *ctx.find_gradients(upstream, *ctx.saved_tensors)
