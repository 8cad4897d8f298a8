"""The normaliser of the simple joiner: a matrix product in the log semiring.

Each cell is shifted by its own peak, so none underflows and none needs a second look.
"""

# mypy: allow-untyped-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from mctrain.kernels.gpu.launch import launch, tile_indices

_TILE = {"ROWS": 32, "COLUMNS": 64}


def log_matmul(am: Tensor, lm: Tensor, frame_lengths: Tensor, target_lengths: Tensor) -> Tensor:
    return _TiledLogMatmul.apply(am, lm, frame_lengths, target_lengths + 1)


class _TiledLogMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, am: Tensor, lm: Tensor, frames: Tensor, positions: Tensor) -> Tensor:
        result = am.new_zeros(*am.shape[:2], lm.shape[1])
        sizes = am.shape[1], lm.shape[1], am.shape[2]
        # Transposed, each step of the loop over V reads consecutive addresses.
        launch(_product, _grid(result), am.mT, lm.mT, frames, positions, result, *sizes, **_TILE)
        ctx.save_for_backward(am, lm, frames, positions, result)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        am, lm, frames, positions, result = ctx.saved_tensors
        am_grad = _one_gradient(am, lm, frames, positions, result.mT, grad.mT)
        lm_grad = _one_gradient(lm, am, positions, frames, result, grad)
        return am_grad, lm_grad, None, None


def _one_gradient(own: Tensor, other: Tensor, *lengths_and_cells: Tensor) -> Tensor:
    own_grad = own.new_empty(own.shape)
    sizes = own.shape[1], other.shape[1], own.shape[2]
    launch(_gradient, _grid(own), own, other, *lengths_and_cells, own_grad, *sizes, **_TILE)
    return own_grad


def _grid(output: Tensor) -> tuple[int, int, int]:
    size, rows, columns = output.shape
    return size, triton.cdiv(rows, _TILE["ROWS"]), triton.cdiv(columns, _TILE["COLUMNS"])


@triton.jit
def _product(
    am,  # (B,V,T)
    lm,  # (B,V,U+1)
    frame_lengths,
    position_lengths,
    result,
    frames,
    positions,
    vocabulary,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    b = tl.program_id(0).to(tl.int64)
    t, u = tile_indices(1, ROWS)[:, None], tile_indices(2, COLUMNS)[None, :]
    frame_count, position_count = tl.load(frame_lengths + b), tl.load(position_lengths + b)
    if (tl.min(t) < frame_count) & (tl.min(u) < position_count):
        is_frame, is_position = t < frame_count, u < position_count
        first = b * vocabulary
        peak = tl.full([ROWS, COLUMNS], -float("inf"), result.dtype.element_ty)
        for v in range(vocabulary):
            heard = tl.load(am + (first + v) * frames + t, is_frame, 0.0)
            expected = tl.load(lm + (first + v) * positions + u, is_position, 0.0)
            peak = tl.maximum(peak, heard + expected)
        total = tl.zeros_like(peak)
        for v in range(vocabulary):
            heard = tl.load(am + (first + v) * frames + t, is_frame, 0.0)
            expected = tl.load(lm + (first + v) * positions + u, is_position, 0.0)
            total += tl.exp(heard + expected - peak)
        cells = result + (b * frames + t) * positions + u
        tl.store(cells, peak + tl.log(total), is_frame & is_position)


@triton.jit
def _gradient(
    own,  # (B,own_rows,V)
    other,  # (B,other_rows,V)
    own_lengths,
    other_lengths,
    result,  # (B,other_rows,own_rows), as is grad
    grad,
    own_grad,
    own_rows,
    other_rows,
    vocabulary,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    b = tl.program_id(0).to(tl.int64)
    i, v = tile_indices(1, ROWS)[:, None], tile_indices(2, COLUMNS)[None, :]
    own_count = tl.load(own_lengths + b)
    present, offsets = i < own_count, (b * own_rows + i) * vocabulary + v
    scores = tl.load(own + offsets, present & (v < vocabulary), -float("inf"))
    total = tl.zeros_like(scores)
    for k in range(tl.where(tl.min(i) < own_count, tl.load(other_lengths + b), 0)):
        row = b * other_rows + k
        joint = scores + tl.load(other + row * vocabulary + v, v < vocabulary, 0.0)
        share = tl.exp(joint - tl.load(result + row * own_rows + i, present, 0.0))
        total += tl.load(grad + row * own_rows + i, present, 0.0) * share
    tl.store(own_grad + offsets, total, (i < own_rows) & (v < vocabulary))
