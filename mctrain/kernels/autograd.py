"""Join results whose gradients are worked out by hand to autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Gradients = Sequence[Tensor | None]


def needs_gradients(*inputs: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)


def with_backward(
    result: Tensor,
    inputs: Sequence[Tensor | None],
    backward: Callable[..., Gradients],
    saved: Sequence[Tensor | None],
) -> Tensor:
    """Return `result`, whose gradients by `inputs` are `backward(upstream gradient, *saved)`.

    Autograd holds `saved`: it notices writes to them, and frees them after the backward pass.
    """
    if not needs_gradients(*inputs):
        return result
    return _WithBackward.apply(result, backward, saved, *inputs)


def scale_rows(upstream: Tensor, *grads: Tensor) -> list[Tensor]:
    """The `backward` of results (B) that saved their gradients by inputs (B,?,?)."""
    return [grad * upstream[:, None, None] for grad in grads]


class _WithBackward(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, result: Tensor, backward: Callable[..., Gradients], saved: Gradients, *_: Any
    ) -> Tensor:
        ctx.find_gradients = backward
        ctx.save_for_backward(*saved)
        return result.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *ctx.find_gradients(upstream, *ctx.saved_tensors)
