"""The joiner's hidden layer on a list of cells."""

import torch
from torch import Tensor


def band_cells(
    starts: Tensor,
    labels: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    width: int,
    count: int,
) -> Tensor:
    """List the `count` cells (b,t,r) with t < T and r <= U of the band `starts` (B,T), in order.

    Returns (4,count): each one's place in the flattened (B,T,R), its frame in the flattened (B,T),
    its position in the flattened `labels` (B,U+1), and its label. Positions stop at U.
    """
    (size, frames), device = starts.shape, starts.device
    b, t, r = (torch.arange(stop, device=device) for stop in (size, frames, width))
    ends = target_lengths[:, None, None]
    present = (t < frame_lengths[:, None])[..., None] & (r <= ends)
    places = torch.nonzero_static(present.flatten(), size=count)[:, 0]
    positions = b[:, None, None] * labels.shape[1] + (starts[..., None] + r).minimum(ends)
    positions = positions.take(places)
    return torch.stack([places, places // width, positions, labels.take(positions)])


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


def significant_cells(blank: Tensor, symbol: Tensor, places: Tensor) -> Tensor | None:
    """Return which of the cells at `places` may change a gradient, given the arcs' occupancies.

    None keeps every cell, which is always right, and needs no look at the device's values.
    """
    return None
