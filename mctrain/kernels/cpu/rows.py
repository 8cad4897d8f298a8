"""Take some utterances out of a padded batch, and put their gradients back."""

from collections.abc import Sequence

import numpy as np
from numba import prange
from numpy import ndarray
from torch import Tensor

from mctrain.kernels import reference
from mctrain.kernels.cpu.launch import kernel, serial


def gather_rows(source: Tensor, rows: Tensor, lengths: Tensor, out: Tensor) -> None:
    for part, row, length in zip(out, rows.tolist(), lengths.tolist(), strict=True):
        part[:length], part[length:] = source[row, :length], 0


def scatter_rows(parts: Sequence[Tensor], factors: Tensor, rows: Tensor, out: Tensor) -> None:
    if out.dtype == parts[0].dtype:
        _scatter_rows(parts[0], parts[-1], factors.to(out.dtype), rows, out)
    else:
        reference.scatter_rows(parts, factors, rows, out)


@kernel
def _scatter_rows(
    first: ndarray, second: ndarray, factors: ndarray, rows: ndarray, out: ndarray
) -> None:
    for n in prange(len(rows) * out.shape[1]):
        b, i = divmod(np.int64(n), out.shape[1])
        if i < first.shape[1]:
            _weighted_sum(first[b, i], second[b, i], factors, out[rows[b], i])
        else:
            out[rows[b], i] = 0


@serial
def _weighted_sum(first: ndarray, second: ndarray, factors: ndarray, out: ndarray) -> None:
    by_first, by_second = factors[0], factors[-1]
    for j in range(len(out)):
        out[j] = by_first * first[j]
    if len(factors) > 1:
        for j in range(len(out)):
            out[j] += by_second * second[j]
