"""From a cell's logits to the scores of its two arcs, and back."""

# mypy: allow-untyped-defs

import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels.gpu.launch import kernel, launch, load_wide, row_tile, tile_indices
from mctrain.kernels.precision import score_dtype


def arc_scores(
    logits: Tensor, labels: Tensor, places: Tensor | None = None, scores: Tensor | None = None
) -> Tensor:
    cells, vocabulary = logits.shape
    if scores is None:
        scores = logits.new_empty(3, cells, dtype=score_dtype(logits.dtype))
    tile = row_tile(vocabulary)
    grid = (triton.cdiv(cells, tile["ROWS"]),)
    launch(_arc_scores, grid, logits, labels, places, *scores, cells, vocabulary, **tile)
    return scores


@kernel("logits", "vocabulary")
def _arc_scores(
    logits,
    labels,
    places,
    blank,
    symbol,
    normalisers,
    cells,
    vocabulary,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    n = tile_indices(0, ROWS)
    label = tl.load(labels + n, n < cells, -1)
    present = label >= 0
    rows = logits + n * vocabulary
    blank_logit = load_wide(rows, present, 0.0)
    # Finite, so that a stretch of -inf logits does not give inf - inf.
    peak = tl.full([ROWS], -3e38, blank_logit.dtype)
    total = tl.zeros_like(peak)
    for first in range(0, vocabulary, COLUMNS):
        v = first + tl.arange(0, COLUMNS)[None, :]
        x = load_wide(rows[:, None] + v, present[:, None] & (v < vocabulary), -float("inf"))
        higher = tl.maximum(peak, tl.max(x, 1))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(x - higher[:, None]), 1)
        peak = higher
    normaliser = tl.where(present, peak + tl.log(total), 0.0)
    place = _look_up(places, n, n < cells)
    tl.store(blank + place, blank_logit - normaliser, n < cells)
    tl.store(symbol + place, load_wide(rows + label, present, 0.0) - normaliser, n < cells)
    tl.store(normalisers + place, normaliser, n < cells)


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
    count, vocabulary = len(logits if cells is None else cells), logits.shape[1]
    in_place = overwrite and cells is None and logits.is_contiguous()
    grad = logits if in_place else logits.new_empty(count, vocabulary)
    tile = row_tile(vocabulary)
    grid = triton.cdiv(count, tile["ROWS"]), triton.cdiv(vocabulary, tile["COLUMNS"])
    arrays = logits, labels, normaliser, blank, symbol, places, cells, grad
    launch(_logit_gradients, grid, *arrays, count, vocabulary, **tile)
    return grad


@triton.jit
def _look_up(table, index, mask):
    """Return `table[index]`, or `index` if there is no table."""
    if table is not None:
        index = tl.load(table + index, mask, 0)
    return index


@kernel("logits", "grad", "vocabulary")
def _logit_gradients(
    logits,
    labels,
    normalisers,
    blank,
    symbol,
    places,
    cells,
    grad,
    count,
    vocabulary,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    row, v = tile_indices(0, ROWS)[:, None], tile_indices(1, COLUMNS)[None, :]
    n = _look_up(cells, row, row < count)
    label = tl.load(labels + n, row < count, -1)
    present = label >= 0
    at = _look_up(places, n, present)
    by_blank, by_symbol = tl.load(blank + at, present, 0.0), tl.load(symbol + at, present, 0.0)
    x = load_wide(logits + n * vocabulary + v, present & (v < vocabulary), 0.0)
    result = (by_blank + by_symbol) * tl.exp(x - tl.load(normalisers + at, present, 0.0))
    result -= tl.where(v == 0, by_blank, 0.0) + tl.where(v == label, by_symbol, 0.0)
    tl.store(grad + row * vocabulary + v, result, (row < count) & (v < vocabulary))
