"""The arc scores of the simple joiner, and their gradients. See `mctrain.kernels.factored`.

Each program looks for lost cells in its own tile, so the host need not know if there are any.
"""

# mypy: allow-untyped-defs

import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels.factored import FactoredJoiner, Side
from mctrain.kernels.gpu.launch import kernel, launch, load_wide, row_tile, tile_indices
from mctrain.kernels.precision import score_dtype

# Terms that underflow float32 cannot matter to a sum above this, and its inverse leaves room.
_TRUSTED = tl.constexpr(1e-22)
# Without a stated limit, the assembler spills a few registers to stay at 128.
_WARPS = {"num_warps": 8, "maxnreg": 255}


class SimpleJoiner(FactoredJoiner):
    def _exponentiate(self, logits: Tensor, lengths: Tensor) -> Side:
        (size, rows, vocabulary), dtype = logits.shape, score_dtype(logits.dtype)
        exps = logits.new_empty(logits.shape, dtype=dtype)
        side = Side(logits, lengths, exps, *exps.new_empty(2, size, rows))
        tile = row_tile(vocabulary)
        grid = (triton.cdiv(size * rows, tile["ROWS"]),)
        launch(_exponentiate, grid, *side, size * rows, rows, vocabulary, **tile, **_WARPS)
        return side

    def _score(self) -> None:
        am, lm, (size, frames, positions) = self.am, self.lm, self.inverses.shape
        sides = am.logits, am.lengths, am.peaks, lm.logits, lm.lengths, lm.peaks, lm.normalisers
        cells = self.inverses, self.normalisers, self.blank, self.symbol
        sizes = frames, positions, am.logits.shape[2]
        grid = size * triton.cdiv(frames, 16), triton.cdiv(positions, 32)
        launch(
            _score,
            grid,
            *sides,
            self.labels,
            *cells,
            *sizes,
            *self.scales,
            ROWS=16,
            COLUMNS=32,
            **_WARPS,
        )

    def _differentiate(
        self,
        is_lm: bool,
        side: Side,
        other: Side,
        products: Tensor,
        blank: Tensor,
        symbol: Tensor,
        grad: Tensor,
    ) -> None:
        (size, rows, vocabulary), (joint_scale, lm_scale) = grad.shape, self.scales
        cells = self.inverses, self.normalisers, blank, symbol
        tensors = *side, other.logits, other.lengths, self.labels, *cells, products, grad
        sizes = rows, other.logits.shape[1], vocabulary
        scales = joint_scale, lm_scale if is_lm else 0.0
        grid = size * triton.cdiv(rows, 16), triton.cdiv(vocabulary, 128)
        tile = {"ROWS": 16, "COLUMNS": 128, "OTHERS": 32, **_WARPS}
        launch(_differentiate, grid, *tensors, *sizes, *scales, IS_LM=is_lm, **tile)


@kernel("logits", "exps", "vocabulary")
def _exponentiate(
    logits,
    lengths,
    exps,
    peaks,
    normalisers,
    count,
    rows,
    vocabulary,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    n = tile_indices(0, ROWS)
    present = n % rows < tl.load(lengths + n // rows, n < count, 0)
    # Rows are reduced after the loops: Triton 3.6 fails to compile a loop that reduces a load.
    highest = tl.full([ROWS, COLUMNS], -3e38, exps.dtype.element_ty)  # so that padding is not NaN
    for first in range(0, vocabulary, COLUMNS):
        v = first + tl.arange(0, COLUMNS)[None, :]
        wanted = present[:, None] & (v < vocabulary)
        x = load_wide(logits + n[:, None] * vocabulary + v, wanted, -float("inf"))
        highest = tl.maximum(highest, x)
    peak, sums = tl.max(highest, 1), tl.zeros_like(highest)
    for first in range(0, vocabulary, COLUMNS):
        v = first + tl.arange(0, COLUMNS)[None, :]
        offsets = n[:, None] * vocabulary + v
        x = load_wide(logits + offsets, present[:, None] & (v < vocabulary), -float("inf"))
        values = tl.exp(x - peak[:, None])
        tl.store(exps + offsets, values, (n[:, None] < count) & (v < vocabulary))
        sums += values
    total = tl.sum(sums, 1)
    tl.store(peaks + n, tl.where(present, peak, 0.0), n < count)
    tl.store(normalisers + n, tl.where(present, peak + tl.log(total), 0.0), n < count)


@triton.jit
def _utterance_and_rows(rows, ROWS: tl.constexpr):
    """Axis 0 of the grid, the only one that is long enough, holds each utterance's row tiles."""
    tiles, program = tl.cdiv(rows, ROWS), tl.program_id(0).to(tl.int64)
    return program // tiles, program % tiles * ROWS + tl.arange(0, ROWS)[:, None]


@kernel()
def _score(
    am,
    frame_lengths,
    am_peaks,
    lm,
    position_lengths,
    lm_peaks,
    lm_normalisers,
    labels,
    inverses,
    normalisers,
    blank,
    symbol,
    frames,
    positions,
    vocabulary,
    JOINT_SCALE: tl.constexpr,
    LM_SCALE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    dtype: tl.constexpr = inverses.dtype.element_ty
    b, t = _utterance_and_rows(frames, ROWS)
    u = tile_indices(1, COLUMNS)[None, :]
    is_frame, is_position = t < tl.load(frame_lengths + b), u < tl.load(position_lengths + b)
    frame, position = b * frames + t, b * positions + u
    am_rows, lm_rows = am + frame * vocabulary, lm + position * vocabulary
    cells, present = frame * positions + u, is_frame & is_position
    sums = tl.load(inverses + cells, present, 1.0)
    lost = sums < _TRUSTED
    normaliser = tl.log(sums) + tl.load(am_peaks + frame, is_frame, 0.0)
    normaliser += tl.load(lm_peaks + position, is_position, 0.0)
    if tl.max(lost.to(tl.int32)) > 0:
        peak = tl.full([ROWS, COLUMNS], -float("inf"), dtype)
        for v in range(vocabulary):
            joint = load_wide(am_rows + v, is_frame, 0.0) + load_wide(lm_rows + v, is_position, 0.0)
            peak = tl.maximum(peak, joint)
        total = tl.zeros_like(peak)
        for v in range(vocabulary):
            joint = load_wide(am_rows + v, is_frame, 0.0) + load_wide(lm_rows + v, is_position, 0.0)
            total += tl.exp(joint - peak)
        normaliser = tl.where(lost, peak + tl.log(total), normaliser)

    joint_scale, lm_scale = tl.full([], JOINT_SCALE, dtype), tl.full([], LM_SCALE, dtype)
    label = tl.load(labels + position, is_position, 0)
    shared = joint_scale * normaliser
    shared += lm_scale * tl.load(lm_normalisers + position, is_position, 0.0)
    stay = joint_scale * load_wide(am_rows, is_frame, 0.0) - shared
    stay += (joint_scale + lm_scale) * load_wide(lm_rows, is_position, 0.0)
    move = joint_scale * load_wide(am_rows + label, present, 0.0) - shared
    move += (joint_scale + lm_scale) * load_wide(lm_rows + label, is_position, 0.0)
    inside = (t < frames) & (u < positions)
    tl.store(blank + cells, tl.where(present, stay, 0.0), inside)
    tl.store(symbol + cells, tl.where(present, move, 0.0), inside)
    tl.store(normalisers + cells, normaliser, inside)
    tl.debug_barrier()  # every thread has read its sums
    tl.store(inverses + cells, tl.where(lost, 0.0, 1 / sums), present)


@kernel("logits", "exps", "other", "products", "grad", "vocabulary")
def _differentiate(
    logits,
    lengths,
    exps,
    peaks,
    row_normalisers,
    other,
    other_lengths,
    labels,
    inverses,
    normalisers,
    blank,
    symbol,
    products,
    grad,
    rows,
    other_rows,
    vocabulary,
    JOINT_SCALE: tl.constexpr,
    LM_SCALE: tl.constexpr,
    IS_LM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OTHERS: tl.constexpr,
):
    dtype: tl.constexpr = exps.dtype.element_ty
    b, i = _utterance_and_rows(rows, ROWS)
    v = tile_indices(1, COLUMNS)[None, :]
    length = tl.load(lengths + b)
    present, row = i < length, b * rows + i
    other_count = tl.where(tl.min(i) < length, tl.load(other_lengths + b), 0)
    # The cell of this row and the other side's row k is at `first_cells + k * step`.
    if IS_LM:
        first_cells, step = b * other_rows * rows + i, rows
    else:
        first_cells, step = row * other_rows, 1

    blanks, symbols = tl.zeros([ROWS, OTHERS], dtype), tl.zeros([ROWS, OTHERS], dtype)
    lost = tl.zeros([ROWS, OTHERS], tl.int32)
    for first in range(0, other_count, OTHERS):
        others = first + tl.arange(0, OTHERS)[None, :].to(tl.int64)
        cells, live = first_cells + others * step, present & (others < other_count)
        stay, move = tl.load(blank + cells, live, 0.0), tl.load(symbol + cells, live, 0.0)
        lost |= ((tl.load(inverses + cells, live, 1.0) == 0) & (stay + move != 0)).to(tl.int32)
        blanks, symbols = blanks + stay, symbols + move
    blank_sum, symbol_sum = tl.sum(blanks, 1)[:, None], tl.sum(symbols, 1)[:, None]

    offsets, wanted = row * vocabulary + v, present & (v < vocabulary)
    shares = tl.load(exps + offsets, wanted, 0.0)
    expected = shares * tl.load(products + offsets, wanted, 0.0)
    if tl.max(lost) > 0:
        scores = load_wide(logits + offsets, wanted, -float("inf"))
        for k in range(other_count):
            cell = first_cells + k * step
            is_lost = tl.load(inverses + cell, present, 1.0) == 0
            weight = tl.load(blank + cell, is_lost, 0.0) + tl.load(symbol + cell, is_lost, 0.0)
            joint = load_wide(other + (b * other_rows + k) * vocabulary + v, v < vocabulary, 0.0)
            joint += scores - tl.load(normalisers + cell, is_lost, float("inf"))
            expected += weight * tl.exp(joint)

    taken = tl.where(v == 0, blank_sum, 0.0)
    if IS_LM:
        taken += tl.where(v == tl.load(labels + row, present, 0), symbol_sum, 0.0)
    else:
        for u in range(other_count):
            moves = tl.load(symbol + first_cells + u, present, 0.0)
            label = tl.load(labels + b * other_rows + u).to(tl.int32)
            taken += tl.where(v.to(tl.int32) == label, moves, 0.0)
    result = tl.full([], JOINT_SCALE, dtype) * (expected - taken)
    if LM_SCALE != 0:
        shift = tl.load(peaks + row, present, 0.0) - tl.load(row_normalisers + row, present, 0.0)
        alone = (blank_sum + symbol_sum) * tl.exp(shift) * shares
        result += tl.full([], LM_SCALE, dtype) * (alone - taken)
    tl.debug_barrier()  # `grad` may be `products`
    tl.store(grad + offsets, result, (i < rows) & (v < vocabulary))
