"""Linear layers outside autograd, whose float32 products run in oneDNN.

torch.mm calls MKL, which is half as fast on AMD processors. oneDNN compiles and keeps code for each
shape that it meets, so it is given only a few numbers of rows.
"""

from functools import cached_property

import torch
from numba import prange, uint64
from numpy import ndarray
from torch import Tensor

from mctrain.kernels import reference
from mctrain.kernels.cpu.launch import kernel, serial
from mctrain.kernels.precision import score_dtype
from mctrain.kernels.reference.projection import Shares

_STRIP = 16  # float32 values in a cache line


def storage_dtype(dtype: torch.dtype) -> torch.dtype:
    # numba has no half-precision types.
    return score_dtype(dtype)


def rounded_rows(count: int) -> int:
    """Round a number of rows up to one of a few, by at most 1/8 once it passes 512."""
    step = max(64, 2 ** count.bit_length() // 16)
    return -(-count // step) * step


class Projections(reference.Projections):
    multiple = 1

    def __call__(self, rows: Tensor, shares: Shares) -> Tensor:
        if not _suits_onednn(rows, shares):
            return super().__call__(rows, shares)
        layer = shares[0][0]
        return _product(_rounded(rows), self._packed[layer], self._biases[layer])[: len(rows)]

    def backward(self, rows: Tensor, logit_grad: Tensor, shares: Shares) -> Tensor:
        if not _suits_onednn(rows, shares):
            return super().backward(rows, logit_grad, shares)
        rows_grad, weight_grad = self.backward_products(shares[0][0], rows, logit_grad)
        self._add(shares[0][0], weight_grad, logit_grad.sum(0))
        return rows_grad

    def backward_products(self, layer: int, rows: Tensor, logit_grad: Tensor) -> list[Tensor]:
        """Return the gradients by `rows` and by the layer's weight."""
        grad = _rounded(logit_grad)
        # oneDNN wants its first operand row by row, and torch transposes on one thread.
        columns = rows.new_empty(grad.shape[::-1])
        _transpose(grad, columns)
        rows_grad = _product(grad, self._packed_transposes[layer])[: len(rows)]
        return [rows_grad, _product(columns, _rounded(rows).T)]

    @cached_property
    def _packed(self) -> list[Tensor]:
        return list(map(torch.ops.mkldnn._reorder_linear_weight, self._weights))

    @cached_property
    def _packed_transposes(self) -> list[Tensor]:
        return list(map(torch.ops.mkldnn._reorder_linear_weight, self._weights.mT))


def _suits_onednn(rows: Tensor, shares: Shares) -> bool:
    return rows.dtype == torch.float32 and len(shares) == 1 and torch.backends.mkldnn.is_available()


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _rounded(rows: Tensor) -> Tensor:
    extra = rounded_rows(len(rows)) - len(rows)
    return torch.cat([rows, rows.new_zeros(extra, rows.shape[1])]) if extra else rows


@kernel
def _transpose(rows: ndarray, columns: ndarray) -> None:
    for strip in prange(len(rows) // _STRIP):
        _transpose_strip(rows, uint64(strip * _STRIP), columns)


@serial
def _transpose_strip(rows: ndarray, first: int, columns: ndarray) -> None:
    # Unsigned indices spare numba its check for negative ones.
    for j in range(uint64(len(columns))):
        for i in range(uint64(_STRIP)):
            columns[j, first + i] = rows[first + i, j]
