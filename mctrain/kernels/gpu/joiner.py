"""The joiner's hidden layer on a list of cells."""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels import reference
from mctrain.kernels.gpu.launch import launch, load_wide, row_tile, tile_indices


def joiner_hidden(encoder: Tensor, predictor: Tensor, frames: Tensor, positions: Tensor) -> Tensor:
    hidden = encoder.new_empty(len(frames), encoder.shape[1])
    _over_tiles(_hidden, hidden, frames, positions, encoder, predictor)
    return hidden


def joiner_hidden_backward(
    hidden_grad: Tensor,
    hidden: Tensor,
    frames: Tensor,
    positions: Tensor,
    encoder_grad: Tensor,
    predictor_grad: Tensor,
) -> None:
    rest = hidden, frames, positions, encoder_grad, predictor_grad
    # Atomic additions land in any order.
    if torch.are_deterministic_algorithms_enabled():
        reference.joiner_hidden_backward(hidden_grad, *rest)
    else:
        _over_tiles(_hidden_backward, hidden_grad, *rest)


def _over_tiles(kernel: triton.KernelInterface, matrix: Tensor, *others: Tensor) -> None:
    cells, size = matrix.shape
    tile = row_tile(size)
    grid = triton.cdiv(cells, tile["ROWS"]), triton.cdiv(size, tile["COLUMNS"])
    launch(kernel, grid, matrix, *others, cells, size, **tile)


@triton.jit
def _offsets(frames, positions, cells, size, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Return the tile's offsets into the hidden, encoder and predictor rows, and its mask."""
    n, j = tile_indices(0, ROWS)[:, None], tile_indices(1, COLUMNS)[None, :]
    frame = tl.load(frames + n, n < cells, 0)
    position = tl.load(positions + n, n < cells, 0)
    return n * size + j, frame * size + j, position * size + j, (n < cells) & (j < size)


@triton.jit
def _hidden(
    hidden,
    frames,
    positions,
    encoder,
    predictor,
    cells,
    size,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    own, frame, position, mask = _offsets(frames, positions, cells, size, ROWS, COLUMNS)
    x = load_wide(encoder + frame, mask, 0.0) + load_wide(predictor + position, mask, 0.0)
    decay = tl.exp(-2 * tl.abs(x))
    magnitude = (1 - decay) / (1 + decay)
    tl.store(hidden + own, tl.where(x < 0, -magnitude, magnitude), mask)


@triton.jit
def _hidden_backward(
    hidden_grad,
    hidden,
    frames,
    positions,
    encoder_grad,
    predictor_grad,
    cells,
    size,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    own, frame, position, mask = _offsets(frames, positions, cells, size, ROWS, COLUMNS)
    value = load_wide(hidden + own, mask, 0.0)
    grad = load_wide(hidden_grad + own, mask, 0.0) * (1 - value * value)
    tl.atomic_add(encoder_grad + frame, grad, mask, sem="relaxed")
    tl.atomic_add(predictor_grad + position, grad, mask, sem="relaxed")
