"""Matrix products, and the dtype of their operands."""

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype


def storage_dtype(dtype: torch.dtype) -> torch.dtype:
    # numba has no half-precision types.
    return score_dtype(dtype)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # torch.mm calls MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it.
    if rows.dtype == torch.float32 and rows.numel() and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return torch.nn.functional.linear(rows, weight, bias)
