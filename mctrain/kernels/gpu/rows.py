"""Take some utterances out of a padded batch, and put their gradients back."""

# mypy: allow-untyped-defs

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels.gpu.launch import kernel, launch, load_wide, row_tile, tile_indices


def gather_rows(source: Tensor, rows: Tensor, lengths: Tensor, out: Tensor) -> None:
    _over_rows(_gather_rows, len(rows), source, out, rows, lengths)


def scatter_rows(parts: Sequence[Tensor], factors: Tensor, rows: Tensor, out: Tensor) -> None:
    second = parts[1] if len(parts) > 1 else None
    _over_rows(_scatter_rows, len(rows), parts[0], out, rows, second, factors)


def _over_rows(
    function: triton.KernelInterface, count: int, source: Tensor, out: Tensor, *rest: Tensor | None
) -> None:
    _, length, size = out.shape
    tile = row_tile(size)
    grid = triton.cdiv(count * length, tile["ROWS"]), triton.cdiv(size, tile["COLUMNS"])
    launch(function, grid, source, out, *rest, count, source.shape[1], length, size, **tile)


@triton.jit
def _store_rounded(pointers, values, mask):
    """Half precision is reached through float32, as not every card converts float64 to it."""
    if pointers.dtype.element_ty != tl.float64:
        values = values.to(tl.float32)
    tl.store(pointers, values, mask)


@kernel("source", "out", "size")
def _gather_rows(
    source,
    out,
    rows,
    lengths,
    count,
    source_length,
    length,
    size,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    n, j = tile_indices(0, ROWS)[:, None], tile_indices(1, COLUMNS)[None, :]
    b, i = n // length, n % length
    row, present = tl.load(rows + b, b < count, 0), i < tl.load(lengths + b, b < count, 0)
    values = load_wide(source + (row * source_length + i) * size + j, present & (j < size), 0.0)
    tl.store(out + n * size + j, values, (b < count) & (j < size))


@kernel("first", "out", "second", "size")
def _scatter_rows(
    first,
    out,
    rows,
    second,
    factors,
    count,
    part_length,
    length,
    size,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    n, j = tile_indices(0, ROWS)[:, None], tile_indices(1, COLUMNS)[None, :]
    b, i = n // length, n % length
    offsets, inside = (b * part_length + i) * size + j, (b < count) & (j < size)
    present = inside & (i < part_length)
    total = tl.load(factors) * load_wide(first + offsets, present, 0.0)
    if second is not None:
        total += tl.load(factors + 1) * load_wide(second + offsets, present, 0.0)
    _store_rounded(out + (tl.load(rows + b, b < count, 0) * length + i) * size + j, total, inside)
