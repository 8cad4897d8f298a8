"""Attention over ranges of packed frames, with the online softmax of FlashAttention (Dao, 2022).

One program takes a block of frames of one head, and visits only the blocks that its ranges touch.
The backward pass has a kernel for the queries and one for the keys, so it needs no atomics.
"""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels.gpu.launch import launch, tile_indices


def attention(query: Tensor, key: Tensor, value: Tensor, ranges: Tensor) -> tuple[Tensor, Tensor]:
    output = query.new_empty(query.shape)
    normalisers = query.new_empty(query.shape[:2], dtype=torch.float32)
    _over_blocks(_attend, query, key, value, ranges, normalisers, output)
    return output, normalisers


def attention_backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    ranges: Tensor,
    output: Tensor,
    normalisers: Tensor,
    output_grad: Tensor,
) -> Tensor:
    grads, means = query.new_empty(3, *query.shape), torch.empty_like(normalisers)
    inputs = [x.contiguous() for x in (query, key, value, ranges, normalisers, output_grad)]
    _over_blocks(_query_grad, *inputs, means, output, grads[0])
    _over_blocks(_key_value_grad, *inputs, means, grads[1], grads[2])
    return grads


def _over_blocks(kernel, query: Tensor, *others: Tensor) -> None:
    frames, heads, width = query.shape
    columns = max(16, triton.next_power_of_2(width))
    is_light = columns * query.element_size() <= 128
    block = 64 if is_light else 32  # so that a program's tiles fit in its registers
    sizes = {"HEADS": heads, "WIDTH": width, "BLOCK": block, "COLUMNS": columns}
    grid = triton.cdiv(frames, block), heads
    launch(kernel, grid, query, *others, frames, width**-0.5, **sizes, num_stages=2)


@triton.jit
def _tile(n, frames, HEADS: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    """Return the offsets of the frames `n` of this program's head, and their mask."""
    w = tl.arange(0, COLUMNS)[None, :]
    return (n[:, None] * HEADS + tl.program_id(1)) * WIDTH + w, (n[:, None] < frames) & (w < WIDTH)


@triton.jit
def _bounds(ranges, n, frames):
    """Return where each frame's range starts and ends. Past the last frame it is empty."""
    return tl.load(ranges + n, n < frames, frames), tl.load(ranges + frames + n, n < frames, 0)


@triton.jit
def _product(left, right):
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")


@triton.jit
def _scores(rows, columns, m, start, end, scale):
    """Return the scores of `rows` against the frames `m`, with -inf outside each row's range."""
    is_inside = (start[:, None] <= m[None, :]) & (m[None, :] < end[:, None])
    return tl.where(is_inside, _product(rows, tl.trans(columns)) * scale, -float("inf"))


@triton.jit
def _attend(
    query,
    key,
    value,
    ranges,
    normalisers,
    output,
    frames,
    scale,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    n = tile_indices(0, BLOCK)
    here, is_here = _tile(n, frames, HEADS, WIDTH, COLUMNS)
    start, end = _bounds(ranges, n, frames)
    queries = tl.load(query + here, is_here, 0.0)
    peak = tl.full([BLOCK], -1e30, tl.float32)  # finite, for rows that have seen nothing yet
    total, attended = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, COLUMNS], tl.float32)
    for first in range(tl.min(start), tl.max(end), BLOCK):
        m = first + tl.arange(0, BLOCK)
        there, is_there = _tile(m.to(tl.int64), frames, HEADS, WIDTH, COLUMNS)
        scores = _scores(queries, tl.load(key + there, is_there, 0.0), m, start, end, scale)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        total = total * decay + tl.sum(weights, 1)
        values = tl.load(value + there, is_there, 0.0)
        attended = attended * decay[:, None] + _product(weights, values)
        peak = higher
    total = tl.where(n < frames, total, 1.0)
    tl.store(output + here, attended / total[:, None], is_here)
    tl.store(normalisers + n * HEADS + tl.program_id(1), peak + tl.log(total), n < frames)


@triton.jit
def _query_grad(
    query,
    key,
    value,
    ranges,
    normalisers,
    output_grad,
    means,
    output,
    query_grad,
    frames,
    scale,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """It also leaves in `means` each query's weighted mean of the gradients by its weights."""
    n = tile_indices(0, BLOCK)
    here, is_here = _tile(n, frames, HEADS, WIDTH, COLUMNS)
    start, end = _bounds(ranges, n, frames)
    queries = tl.load(query + here, is_here, 0.0)
    upstream = tl.load(output_grad + here, is_here, 0.0)
    mean = tl.sum(upstream.to(tl.float32) * tl.load(output + here, is_here, 0.0).to(tl.float32), 1)
    tl.store(means + n * HEADS + tl.program_id(1), mean, n < frames)
    normaliser = tl.load(normalisers + n * HEADS + tl.program_id(1), n < frames, 0.0)
    total = tl.zeros([BLOCK, COLUMNS], tl.float32)
    for first in range(tl.min(start), tl.max(end), BLOCK):
        m = first + tl.arange(0, BLOCK)
        there, is_there = _tile(m.to(tl.int64), frames, HEADS, WIDTH, COLUMNS)
        keys, values = tl.load(key + there, is_there, 0.0), tl.load(value + there, is_there, 0.0)
        weights = tl.exp(_scores(queries, keys, m, start, end, scale) - normaliser[:, None])
        total += _product(weights * (_product(upstream, tl.trans(values)) - mean[:, None]), keys)
    tl.store(query_grad + here, total * scale, is_here)


@triton.jit
def _key_value_grad(
    query,
    key,
    value,
    ranges,
    normalisers,
    output_grad,
    means,
    key_grad,
    value_grad,
    frames,
    scale,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Rows are keys here, and columns the queries that see them."""
    n = tile_indices(0, BLOCK)
    here, is_here = _tile(n, frames, HEADS, WIDTH, COLUMNS)
    start, end = _bounds(ranges + 2 * frames, n, frames)
    keys, values = tl.load(key + here, is_here, 0.0), tl.load(value + here, is_here, 0.0)
    by_key = tl.zeros([BLOCK, COLUMNS], tl.float32)
    by_value = tl.zeros([BLOCK, COLUMNS], tl.float32)
    for first in range(tl.min(start), tl.max(end), BLOCK):
        m = first + tl.arange(0, BLOCK)
        there, is_there = _tile(m.to(tl.int64), frames, HEADS, WIDTH, COLUMNS)
        queries = tl.load(query + there, is_there, 0.0)
        upstream = tl.load(output_grad + there, is_there, 0.0)
        normaliser = tl.load(normalisers + m * HEADS + tl.program_id(1), m < frames, 0.0)
        mean = tl.load(means + m * HEADS + tl.program_id(1), m < frames, 0.0)
        weights = tl.exp(_scores(keys, queries, m, start, end, scale) - normaliser[None, :])
        by_value += _product(weights, upstream)
        by_score = weights * (_product(values, tl.trans(upstream)) - mean[None, :])
        by_key += _product(by_score, queries)
    tl.store(key_grad + here, by_key * scale, is_here)
    tl.store(value_grad + here, by_value, is_here)
