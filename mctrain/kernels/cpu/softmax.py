"""From a cell's logits to the scores of its two arcs, and back."""

import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from mctrain.kernels.cpu.launch import kernel, serial
from mctrain.kernels.cpu.vector_math import exp, logsumexp


def arc_scores(
    logits: Tensor, labels: Tensor, places: Tensor | None = None, scores: Tensor | None = None
) -> Tensor:
    if scores is None or places is None:
        scores, places = logits.new_empty(3, len(logits)), torch.arange(len(logits))
    _arc_scores(logits, labels, places, scores)
    return scores


@kernel
def _arc_scores(logits: ndarray, labels: ndarray, places: ndarray, scores: ndarray) -> None:
    for n in prange(len(logits)):
        place = places[n]
        if labels[n] < 0:
            scores[0, place] = scores[1, place] = scores[2, place] = 0
            continue
        normaliser = logsumexp(logits[n])
        scores[0, place] = logits[n, 0] - normaliser
        scores[1, place] = logits[n, labels[n]] - normaliser
        scores[2, place] = normaliser


def logit_gradients(
    logits: Tensor,
    labels: Tensor,
    normaliser: Tensor,
    blank: Tensor,
    symbol: Tensor,
    places: Tensor | None = None,
    cells: Tensor | None = None,
    overwrite: bool = False,
) -> Tensor:
    # Never in place: LLVM vectorises a loop only between arrays that do not overlap.
    places = torch.arange(len(logits)) if places is None else places
    cells = torch.arange(len(logits)) if cells is None else cells
    grad = logits.new_empty(len(cells), logits.shape[1])
    _logit_gradients(logits, labels, normaliser, blank, symbol, places, cells, grad)
    return grad


@kernel
def _logit_gradients(
    logits: ndarray,
    labels: ndarray,
    normaliser: ndarray,
    blank: ndarray,
    symbol: ndarray,
    places: ndarray,
    cells: ndarray,
    grad: ndarray,
) -> None:
    for row in prange(len(cells)):
        n = cells[row]
        at = places[n]
        _row_gradient(logits[n], labels[n], normaliser[at], blank[at], symbol[at], grad[row])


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
