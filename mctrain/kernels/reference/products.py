"""Matrix products, and the dtype of their operands."""

import torch
from torch import Tensor


def storage_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which the kernels take activations and logits of `dtype`."""
    return dtype


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `rows @ weight.T + bias`."""
    return torch.nn.functional.linear(rows, weight, bias)


def linear_backward(grad: Tensor, rows: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients of `linear` by `rows` and by `weight`."""
    return grad @ weight, grad.T @ rows
