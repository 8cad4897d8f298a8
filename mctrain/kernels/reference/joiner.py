"""The joiner's hidden layer on a list of cells."""

import torch
from torch import Tensor


def joiner_hidden(encoder: Tensor, predictor: Tensor, frames: Tensor, positions: Tensor) -> Tensor:
    """Return `tanh(encoder[frames] + predictor[positions])`, (N,J), from two matrices of rows."""
    return torch.tanh(encoder[frames] + predictor[positions])


def joiner_hidden_backward(
    hidden_grad: Tensor,
    hidden: Tensor,
    frames: Tensor,
    positions: Tensor,
    encoder_grad: Tensor,
    predictor_grad: Tensor,
) -> None:
    """Add the gradients of `joiner_hidden` to `encoder_grad` and `predictor_grad`."""
    dtype = encoder_grad.dtype
    grad = hidden_grad.to(dtype) * (1 - hidden.to(dtype).square())
    encoder_grad.index_add_(0, frames, grad)
    predictor_grad.index_add_(0, positions, grad)


def significant_cells(occupancy: Tensor) -> Tensor:
    """Return the indices of the cells that may change a gradient, given their occupancy (N).

    Keeping every cell is always right, and needs no look at the device's values.
    """
    return torch.arange(len(occupancy), device=occupancy.device)
