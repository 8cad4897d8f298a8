"""Matrix products, and the dtype of their operands.

float32 products go to oneDNN, because torch.mm calls MKL, which is half as fast on AMD processors.
oneDNN compiles and keeps code for each shape that it meets, so it is given few row counts.
"""

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype
from mctrain.kernels.reference import products as reference


def storage_dtype(dtype: torch.dtype) -> torch.dtype:
    # numba has no half-precision types.
    return score_dtype(dtype)


def rounded_rows(count: int) -> int:
    """Round a number of rows up to one of a few, by at most 1/8 once it passes 512."""
    step = max(64, 2 ** count.bit_length() // 16)
    return -(-count // step) * step


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not _suits_onednn(rows):
        return reference.linear(rows, weight, bias)
    return _product(_rounded(rows), weight, bias)[: len(rows)]


def linear_backward(grad: Tensor, rows: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    if not _suits_onednn(rows):
        return reference.linear_backward(grad, rows, weight)
    grad = _rounded(grad)
    return _product(grad, weight.T)[: len(rows)], _product(grad.T, _rounded(rows).T)


def _suits_onednn(rows: Tensor) -> bool:
    return rows.dtype == torch.float32 and len(rows) > 0 and torch.backends.mkldnn.is_available()


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _rounded(rows: Tensor) -> Tensor:
    extra = rounded_rows(len(rows)) - len(rows)
    return torch.cat([rows, rows.new_zeros(extra, rows.shape[1])]) if extra else rows
