"""From a cell's logits to the scores of its two arcs, and back."""

from numba import prange
from numpy import ndarray
from torch import Tensor

from mctrain.kernels.cpu.launch import kernel, serial
from mctrain.kernels.cpu.vector_math import exp, logsumexp


def arc_scores(logits: Tensor, labels: Tensor) -> Tensor:
    scores = logits.new_zeros(3, len(logits))
    _arc_scores(logits, labels, scores)
    return scores


@kernel
def _arc_scores(logits: ndarray, labels: ndarray, scores: ndarray) -> None:
    for n in prange(len(logits)):
        if labels[n] >= 0:
            normaliser = logsumexp(logits[n])
            scores[0, n] = logits[n, 0] - normaliser
            scores[1, n] = logits[n, labels[n]] - normaliser
            scores[2, n] = normaliser


def logit_gradients(
    logits: Tensor, labels: Tensor, normaliser: Tensor, blank: Tensor, symbol: Tensor, cells: Tensor
) -> Tensor:
    grad = logits.new_empty(len(cells), logits.shape[1])
    _logit_gradients(logits, labels, normaliser, blank, symbol, cells, grad)
    return grad


@kernel
def _logit_gradients(
    logits: ndarray,
    labels: ndarray,
    normaliser: ndarray,
    blank: ndarray,
    symbol: ndarray,
    cells: ndarray,
    grad: ndarray,
) -> None:
    for row in prange(len(cells)):
        n = cells[row]
        _row_gradient(logits[n], labels[n], normaliser[n], blank[n], symbol[n], grad[row])


@serial
def _row_gradient(
    logits: ndarray, label: int, normaliser: float, blank: float, symbol: float, grad: ndarray
) -> None:
    if label < 0:
        grad[:] = 0
        return
    for v in range(len(grad)):
        grad[v] = (blank + symbol) * exp(logits[v] - normaliser)
    grad[0] -= blank
    grad[label] -= symbol
