"""The joiner's hidden layer on a list of cells."""

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from mctrain.kernels.cpu.launch import kernel, serial
from mctrain.kernels.cpu.projection import rounded_rows
from mctrain.kernels.cpu.vector_math import tanh


def joiner_hidden(encoder: Tensor, predictor: Tensor, frames: Tensor, positions: Tensor) -> Tensor:
    hidden = encoder.new_empty(len(frames), encoder.shape[1])
    _hidden(encoder, predictor, frames, positions, hidden)
    return hidden


@kernel
def _hidden(
    encoder: ndarray, predictor: ndarray, frames: ndarray, positions: ndarray, hidden: ndarray
) -> None:
    for n in prange(len(frames)):
        _tanh_of_sum(encoder[frames[n]], predictor[positions[n]], hidden[n])


@serial
def _tanh_of_sum(a: ndarray, b: ndarray, out: ndarray) -> None:
    for j in range(len(out)):
        out[j] = tanh(a[j] + b[j])


def joiner_hidden_backward(
    hidden_grad: Tensor,
    hidden: Tensor,
    frames: Tensor,
    positions: Tensor,
    encoder_grad: Tensor,
    predictor_grad: Tensor,
) -> None:
    _hidden_backward(hidden_grad, hidden, frames, positions, encoder_grad, predictor_grad)


@kernel
def _hidden_backward(
    hidden_grad: ndarray,
    hidden: ndarray,
    frames: ndarray,
    positions: ndarray,
    encoder_grad: ndarray,
    predictor_grad: ndarray,
) -> None:
    # Many cells add to one row, so threads divide the columns between them.
    span = 256
    for part in prange((hidden.shape[1] + span - 1) // span):
        low, high = part * span, (part + 1) * span
        for n in range(len(frames)):
            _add_through_tanh(
                hidden_grad[n, low:high],
                hidden[n, low:high],
                encoder_grad[frames[n], low:high],
                predictor_grad[positions[n], low:high],
            )


@serial
def _add_through_tanh(grad: ndarray, hidden: ndarray, first: ndarray, second: ndarray) -> None:
    for j in range(len(grad)):
        share = grad[j] * (np.float32(1) - hidden[j] * hidden[j])
        first[j] += share
        second[j] += share


def significant_cells(blank: Tensor, symbol: Tensor, places: Tensor) -> Tensor | None:
    occupancy = blank.take(places).add_(symbol.take(places))
    # Each frame has an occupancy of at least 1, in which these are lost to rounding.
    negligible = occupancy < torch.finfo(occupancy.dtype).eps / 4
    # The matrix products round their rows up anyway; real cells save them a padded copy.
    count = rounded_rows(len(occupancy) - int(negligible.sum()))
    return negligible.argsort(stable=True)[:count] if count < len(places) else None
