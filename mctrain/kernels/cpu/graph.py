"""The forward-backward over a graph.

Rows that share a graph go through it together, as the lanes of (nodes, lanes) arrays, and sum it as
probabilities: one multiplication an edge, on all lanes at once. A sum too small to trust is taken
again in logs, as all are where a row has a graph of its own. So the result is exact at any range.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from mctrain.kernels.cpu.launch import kernel, serial
from mctrain.kernels.cpu.vector_math import exp, log
from mctrain.kernels.trellis import Trellis

_MAX_LANES = 16
_HISTORY_ELEMENTS = 2**26  # for each thread: a larger graph gets fewer lanes
_TRUSTED = 2.0**-36  # `exp` drops terms under 2**-63, which cannot matter to a sum above this
Edges = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]  # see `graph_sums`


def graph_sums(
    trellis: Trellis, scores: Tensor, lengths: Tensor, with_occupancy: bool
) -> tuple[Tensor, Tensor | None]:
    size, frames, _ = scores.shape
    threads, lanes = torch.get_num_threads(), 1
    if len(trellis.levels) == 1:
        affordable = _HISTORY_ELEMENTS // (trellis.width * (frames + 1))
        lanes = max(1, min(_MAX_LANES, affordable, math.ceil(size / threads)))
    # Longest first, and the last block is filled up with a row that does not exist.
    order = torch.argsort(lengths, descending=True, stable=True)
    blocks = torch.nn.functional.pad(order, (0, -size % lanes), value=-1).view(-1, lanes)
    totals = torch.empty(size, dtype=torch.float64)
    occupancy = scores.new_zeros(scores.shape if with_occupancy else (0, 0, 0))
    weights = trellis.incoming.weight
    top = float(weights.max().clamp(min=0)) if len(weights) else 0.0
    edges = [
        (*(column.numpy() for column in edges), _factors(edges.weight, top, scores.dtype), top)
        for edges in (trellis.incoming, trellis.outgoing)
    ]
    _sum_blocks(
        trellis.levels, trellis.unit, *edges, scores, lengths, blocks, threads, totals, occupancy
    )
    return totals, occupancy if with_occupancy else None


def _factors(weights: Tensor, top: float, dtype: torch.dtype) -> np.ndarray:
    factors = (weights - top).exp_().to(dtype)
    return factors.masked_fill_(factors < 2.0**-63, 0).numpy()


@kernel
def _sum_blocks(
    levels: np.ndarray,
    unit: np.ndarray,
    incoming: Edges,
    outgoing: Edges,
    scores: np.ndarray,
    lengths: np.ndarray,
    blocks: np.ndarray,
    threads: int,
    totals: np.ndarray,
    occupancy: np.ndarray,
) -> None:
    for thread in numba.prange(threads):
        for block in range(thread, len(blocks), threads):
            rows = blocks[block][blocks[block] >= 0]
            bounds = levels[rows[0] % len(levels)]
            units = unit[bounds[0] : bounds[1]]
            history, shifts = _forward(
                bounds, units, incoming, scores, lengths, rows, totals, len(occupancy) > 0
            )
            if len(occupancy):
                _backward(
                    bounds,
                    units,
                    outgoing,
                    scores,
                    lengths,
                    rows,
                    totals,
                    history,
                    shifts,
                    occupancy,
                )


@serial
def _forward(
    bounds: np.ndarray,
    unit: np.ndarray,
    edges: Edges,
    scores: np.ndarray,
    lengths: np.ndarray,
    rows: np.ndarray,
    totals: np.ndarray,
    remember: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in `totals`. Return each frame's level 0, relative to its best node, and that node."""
    frames, lanes = lengths[rows[0]], len(rows)
    values = np.full((bounds[-1] - bounds[0], lanes), -np.inf)
    scratch = _scratch(values, scores)
    history = np.empty((frames if remember else 0, len(unit), lanes), scores.dtype)
    shifts = np.empty((frames, lanes))
    values[0] = 0
    for t in range(frames + 1):
        if t:
            _relax(values, bounds[0], bounds[0], bounds[1], edges, scratch)
            _read_frame(values, unit, scores, lengths, rows, t - 1)
        if t and remember:
            _peaks(values[: len(unit)], shifts[t - 1])
            _subtract(values, shifts[t - 1], history[t - 1])
        for level in range(1, len(bounds) - 2):
            _relax(values, bounds[0], bounds[level], bounds[level + 1], edges, scratch)
        if _any_ends(lengths, rows, t):
            _relax(values, bounds[0], bounds[-2], bounds[-1], edges, scratch)
            for lane, row in enumerate(rows):
                if lengths[row] == t:
                    totals[row] = values[-1, lane]
            values[-1] = -np.inf
    return history, shifts


@serial
def _backward(
    bounds: np.ndarray,
    unit: np.ndarray,
    edges: Edges,
    scores: np.ndarray,
    lengths: np.ndarray,
    rows: np.ndarray,
    totals: np.ndarray,
    history: np.ndarray,
    shifts: np.ndarray,
    occupancy: np.ndarray,
) -> None:
    """Level 0 holds the next frame's values, with its scores, until it is relaxed itself."""
    values = np.full((bounds[-1] - bounds[0], len(rows)), -np.inf)
    scratch = _scratch(values, scores)
    flows = np.empty((len(unit), len(rows)), scores.dtype)
    for t in range(len(history), 0, -1):
        for lane, row in enumerate(rows):
            values[-1, lane] = 0 if lengths[row] == t else -np.inf
        for level in range(len(bounds) - 3, -1, -1):
            _relax(values, bounds[0], bounds[level], bounds[level + 1], edges, scratch)
        for lane, row in enumerate(rows):
            shift = shifts[t - 1, lane] - totals[row]
            for n in range(len(unit)):
                flows[n, lane] = history[t - 1, n, lane] + (values[n, lane] + shift)
        _exponentiate(flows.reshape(-1))
        for lane, row in enumerate(rows):
            if t <= lengths[row] and totals[row] != -np.inf:
                for n in range(len(unit)):
                    occupancy[row, t - 1, unit[n]] += flows[n, lane]
        _read_frame(values, unit, scores, lengths, rows, t - 1)


@serial
def _scratch(values: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
    narrow = np.empty(values.shape, scores.dtype)
    return narrow, np.empty_like(narrow), np.empty_like(values), np.empty(values.shape[1])


@serial
def _relax(values: np.ndarray, base: int, low: int, high: int, edges: Edges, scratch: Any) -> None:
    """Set each of the nodes low to high to the log sum over its edges."""
    first, neighbour, weight, factor, top = edges
    probabilities, sums, shifts, peaks = scratch
    lanes = values.shape[1]
    if lanes > 1:
        _peaks(values, peaks)
        _subtract(values, peaks, probabilities)
        _exponentiate(probabilities.reshape(-1))
        _multiply(probabilities, first[low : high + 1], neighbour, factor, sums)
    for n in range(high - low):
        begin, end = first[low + n], first[low + n + 1]
        for lane in range(lanes):
            if lanes > 1 and sums[n, lane] >= _TRUSTED:
                shifts[n, lane] = peaks[lane] + top
                continue
            peak = -np.inf
            for edge in range(begin, end):
                peak = max(peak, values[np.uint32(neighbour[edge]), lane] + weight[edge])
            shift, total = peak if peak > -np.inf else 0.0, sums.dtype.type(0)
            for edge in range(begin, end):
                candidate = values[np.uint32(neighbour[edge]), lane] + weight[edge]
                total += exp(sums.dtype.type(candidate - shift))
            shifts[n, lane], sums[n, lane] = shift, total
    fresh = values[low - base : high - base].reshape(-1)
    flat_sums, flat_shifts = sums.reshape(-1), shifts.reshape(-1)
    for cell in range(len(fresh)):
        fresh[cell] = flat_shifts[cell] + log(flat_sums[cell])


@serial
def _multiply(
    probabilities: np.ndarray,
    first: np.ndarray,
    neighbour: np.ndarray,
    factor: np.ndarray,
    sums: np.ndarray,
) -> None:
    for n in range(len(first) - 1):
        for lane in range(sums.shape[1]):
            sums[n, lane] = 0
        for edge in range(first[n], first[n + 1]):
            m, scale = np.uint32(neighbour[edge]), factor[edge]
            for lane in range(sums.shape[1]):
                sums[n, lane] += scale * probabilities[m, lane]


@serial
def _read_frame(
    values: np.ndarray,
    unit: np.ndarray,
    scores: np.ndarray,
    lengths: np.ndarray,
    rows: np.ndarray,
    t: int,
) -> None:
    for lane, row in enumerate(rows):
        inside, frame = t < lengths[row], scores[row, t]
        for n in range(1, len(unit)):
            values[n, lane] = values[n, lane] + frame[np.uint32(unit[n])] if inside else -np.inf


@serial
def _any_ends(lengths: np.ndarray, rows: np.ndarray, t: int) -> bool:
    for row in rows:  # noqa: SIM110 (numba has no generators)
        if lengths[row] == t:
            return True
    return False


@serial
def _peaks(values: np.ndarray, peaks: np.ndarray) -> None:
    peaks[:] = -1e300  # finite, so that a lane of -inf less its peak is not NaN
    for n in range(len(values)):
        for lane in range(len(peaks)):
            peaks[lane] = values[n, lane] if values[n, lane] > peaks[lane] else peaks[lane]


@serial
def _subtract(values: np.ndarray, peaks: np.ndarray, differences: np.ndarray) -> None:
    for n in range(len(differences)):
        for lane in range(len(peaks)):
            differences[n, lane] = values[n, lane] - peaks[lane]


@serial
def _exponentiate(values: np.ndarray) -> None:
    for cell in range(len(values)):
        values[cell] = exp(values[cell])
