"""Matrix products, and the dtype of their operands."""

import torch
from torch import Tensor


def storage_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which the kernels take activations and logits of `dtype`."""
    return dtype


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `rows @ weight.T + bias`. Either matrix may be a transposed view."""
    return torch.nn.functional.linear(rows, weight, bias)
