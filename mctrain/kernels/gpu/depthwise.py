"""A depthwise convolution over packed frames. cuDNN takes five times as long on one long row."""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels.gpu.launch import launch, tile_indices

_ROWS = _COLUMNS = 64


def depthwise(x: Tensor, weight: Tensor, spans: Tensor, past: int) -> Tensor:
    output = x.new_empty(x.shape)
    _over_tiles(_convolve, x, weight, spans, output, past, len(weight))
    return output


def depthwise_weight_grad(
    x: Tensor, output_grad: Tensor, spans: Tensor, past: int, taps: int
) -> Tensor:
    by_tile = x.new_empty(triton.cdiv(len(x), _ROWS), taps, x.shape[1], dtype=torch.float32)
    _over_tiles(_weight_grad, x, output_grad, spans, by_tile, past, taps)
    return by_tile.sum(0)


def _over_tiles(
    kernel, x: Tensor, other: Tensor, spans: Tensor, result: Tensor, past: int, taps: int
) -> None:
    frames, channels = x.shape
    grid = triton.cdiv(frames, _ROWS), triton.cdiv(channels, _COLUMNS)
    sizes = {"CHANNELS": channels, "PAST": past, "TAPS": taps, "ROWS": _ROWS, "COLUMNS": _COLUMNS}
    launch(kernel, grid, x, other, spans, result, frames, **sizes)


@triton.jit
def _tap(x, source, start, end, c, CHANNELS: tl.constexpr):
    """Load the frames `source`, as 0 outside the utterance from `start` to `end`."""
    mask = ((start <= source) & (source < end))[:, None] & (c < CHANNELS)[None, :]
    return tl.load(x + source[:, None] * CHANNELS + c[None, :], mask, 0.0).to(tl.float32)


@triton.jit
def _convolve(
    x,
    weight,
    spans,
    output,
    frames,
    CHANNELS: tl.constexpr,
    PAST: tl.constexpr,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    n, c = tile_indices(0, ROWS), tile_indices(1, COLUMNS)
    start, end = tl.load(spans + n, n < frames, 0), tl.load(spans + frames + n, n < frames, 0)
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for k in range(TAPS):
        factors = tl.load(weight + k * CHANNELS + c, c < CHANNELS, 0.0)
        total += _tap(x, n + k - PAST, start, end, c, CHANNELS) * factors[None, :]
    mask = (n < frames)[:, None] & (c < CHANNELS)[None, :]
    tl.store(output + n[:, None] * CHANNELS + c[None, :], total, mask)


@triton.jit
def _weight_grad(
    x,
    output_grad,
    spans,
    by_tile,
    frames,
    CHANNELS: tl.constexpr,
    PAST: tl.constexpr,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    n, c = tile_indices(0, ROWS), tile_indices(1, COLUMNS)
    start, end = tl.load(spans + n, n < frames, 0), tl.load(spans + frames + n, n < frames, 0)
    upstream = _tap(output_grad, n, start, end, c, CHANNELS)
    sums = by_tile + tl.program_id(0).to(tl.int64) * TAPS * CHANNELS + c
    for k in range(TAPS):
        products = _tap(x, n + k - PAST, start, end, c, CHANNELS) * upstream
        tl.store(sums + k * CHANNELS, tl.sum(products, 0), c < CHANNELS)
