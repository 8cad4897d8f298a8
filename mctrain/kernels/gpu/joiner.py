"""The joiner's hidden layer on a list of cells."""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels import reference
from mctrain.kernels.gpu.launch import kernel, launch, load_wide, row_tile, tile_indices


def band_cells(
    starts: Tensor,
    labels: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    width: int,
    count: int,
) -> Tensor:
    (size, frames), cells = starts.shape, starts.new_empty(4, count)
    tensors = starts, labels, frame_lengths, target_lengths, *cells
    launch(_band_cells, (size,), *tensors, frames, labels.shape[1], width, BLOCK=512)
    return cells


@kernel()
def _band_cells(
    starts,
    labels,
    frame_lengths,
    target_lengths,
    cell_places,
    cell_frames,
    cell_positions,
    cell_labels,
    frames,
    positions,
    width,
    BLOCK: tl.constexpr,
):
    b = tl.program_id(0).to(tl.int64)
    before = tl.zeros([BLOCK], tl.int64)
    for first in range(0, b, BLOCK):
        earlier = first + tl.arange(0, BLOCK)
        widths = tl.minimum(tl.load(target_lengths + earlier, earlier < b, 0) + 1, width)
        before += tl.load(frame_lengths + earlier, earlier < b, 0) * widths
    offset, tokens = tl.sum(before), tl.load(target_lengths + b)
    per_frame = tl.minimum(tokens + 1, width)
    count = tl.load(frame_lengths + b) * per_frame
    for first in range(0, count, BLOCK):
        n = first + tl.arange(0, BLOCK)
        frame, r, live = b * frames + n // per_frame, n % per_frame, n < count
        position = b * positions + tl.minimum(tl.load(starts + frame, live, 0) + r, tokens)
        tl.store(cell_places + offset + n, frame * width + r, live)
        tl.store(cell_frames + offset + n, frame, live)
        tl.store(cell_positions + offset + n, position, live)
        tl.store(cell_labels + offset + n, tl.load(labels + position, live, 0), live)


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


def _over_tiles(function: triton.KernelInterface, matrix: Tensor, *others: Tensor) -> None:
    cells, size = matrix.shape
    tile = row_tile(size)
    grid = triton.cdiv(cells, tile["ROWS"]), triton.cdiv(size, tile["COLUMNS"])
    launch(function, grid, matrix, *others, cells, size, **tile)


@triton.jit
def _offsets(frames, positions, cells, size, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Return the tile's offsets into the hidden, encoder and predictor rows, and its mask."""
    n, j = tile_indices(0, ROWS)[:, None], tile_indices(1, COLUMNS)[None, :]
    frame = tl.load(frames + n, n < cells, 0)
    position = tl.load(positions + n, n < cells, 0)
    return n * size + j, frame * size + j, position * size + j, (n < cells) & (j < size)


@kernel("hidden", "encoder", "predictor", "size")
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
    cell, frame, position, mask = _offsets(frames, positions, cells, size, ROWS, COLUMNS)
    x = load_wide(encoder + frame, mask, 0.0) + load_wide(predictor + position, mask, 0.0)
    decay = tl.exp(-2 * tl.abs(x))
    magnitude = (1 - decay) / (1 + decay)
    tl.store(hidden + cell, tl.where(x < 0, -magnitude, magnitude), mask)


@kernel("hidden_grad", "hidden", "encoder_grad", "predictor_grad", "size")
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
    cell, frame, position, mask = _offsets(frames, positions, cells, size, ROWS, COLUMNS)
    value = load_wide(hidden + cell, mask, 0.0)
    grad = load_wide(hidden_grad + cell, mask, 0.0) * (1 - value * value)
    tl.atomic_add(encoder_grad + frame, grad, mask, sem="relaxed")
    tl.atomic_add(predictor_grad + position, grad, mask, sem="relaxed")
