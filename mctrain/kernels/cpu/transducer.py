"""The banded transducer recursion, and the choice of a band from its occupancies.

The forward pass runs in float64 and notes, for each node, the share of its score that came by the
symbol arc. The backward pass then only divides each node's occupancy between its two arcs.
"""

import math

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from mctrain.kernels.cpu.launch import kernel, serial

# An occupancy this small is dropped, before it can become a slow denormal in a later product.
_NEGLIGIBLE = 1e-18
LOG_NEGLIGIBLE = math.log(_NEGLIGIBLE)


def forward_backward(
    blank: Tensor,
    symbol: Tensor,
    starts: Tensor | None,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    positions: int,
    symbol_takes_frame: bool,
    best_only: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    starts = frame_lengths.new_zeros(blank.shape[:2]) if starts is None else starts
    losses = blank.new_empty(len(blank))
    occupancy = blank.new_zeros(2, *blank.shape)
    lengths = frame_lengths, target_lengths
    rules = symbol_takes_frame, best_only
    _forward_backward(blank, symbol, starts, *lengths, *rules, losses, *occupancy)
    return losses, occupancy[0], occupancy[1]


@kernel
def _forward_backward(
    blank: ndarray,
    symbol: ndarray,
    starts: ndarray,
    frame_lengths: ndarray,
    target_lengths: ndarray,
    takes_frame: bool,
    best_only: bool,
    losses: ndarray,
    blank_flow: ndarray,
    symbol_flow: ndarray,
) -> None:
    for b in prange(len(blank)):
        band, tokens = starts[b, : frame_lengths[b]], target_lengths[b]
        score, shares = _forward(blank[b], symbol[b], band, tokens, takes_frame, best_only)
        losses[b] = -score
        if score != -np.inf:
            mass = np.nan if math.isnan(score) else 1.0
            _backward(shares, band, tokens, takes_frame, mass, blank_flow[b], symbol_flow[b])


@serial
def _merge(by_blank: float, by_symbol: float, best_only: bool) -> tuple[float, float]:
    """Return the logaddexp of a node's two incoming scores, and the second one's share of it."""
    if by_symbol == -np.inf:
        return by_blank, 0.0
    gap = by_symbol - by_blank
    if gap < LOG_NEGLIGIBLE or (best_only and gap <= 0):
        return by_blank, 0.0
    if gap > -LOG_NEGLIGIBLE or (best_only and gap > 0):
        return by_symbol, 1.0
    ratio = math.exp(-abs(gap))
    if gap > 0:
        return by_symbol + math.log(1 + ratio), 1 / (1 + ratio)
    return by_blank + math.log(1 + ratio), ratio / (1 + ratio)


@serial
def _forward(
    blank: ndarray,
    symbol: ndarray,
    starts: ndarray,
    tokens: int,
    takes_frame: bool,
    best_only: bool,
) -> tuple[float, ndarray]:
    """Return the total score, and shares[t,r]: that of the symbol arc into position start + r."""
    width = blank.shape[1]
    shares = np.zeros((len(starts), width + 1))
    alpha = np.full(tokens + 2, -np.inf)
    alpha[0] = 0
    low, high = 0, 1  # alpha is -inf outside these positions
    for t, start in enumerate(starts):
        stop = min(start + width, tokens + 1)
        alpha[low : min(start, high)] = -np.inf
        alpha[max(stop, low) : high] = -np.inf
        by_symbol = -np.inf
        for r in range(stop - start):
            if takes_frame:
                node = alpha[start + r]
                alpha[start + r], shares[t, r] = _merge(node + blank[t, r], by_symbol, best_only)
            else:
                node, shares[t, r] = _merge(alpha[start + r], by_symbol, best_only)
                alpha[start + r] = node + blank[t, r]
            by_symbol = node + symbol[t, r]
        if takes_frame and stop <= tokens:
            alpha[stop], shares[t, width] = by_symbol, 1.0
        low, high = start, stop + 1
    return alpha[tokens], shares


@serial
def _backward(
    shares: ndarray,
    starts: ndarray,
    tokens: int,
    takes_frame: bool,
    mass: float,
    blank_flow: ndarray,
    symbol_flow: ndarray,
) -> None:
    """Send `mass` back from the final node, and write what flows through each arc."""
    width = blank_flow.shape[1]
    flow = np.zeros(tokens + 2)
    flow[tokens] = mass
    for t in range(len(starts) - 1, -1, -1):
        start = starts[t]
        stop = min(start + width, tokens + 1)
        by_symbol = flow[stop] if takes_frame else 0.0
        flow[stop] = 0
        for r in range(stop - start - 1, -1, -1):
            leaving, share = flow[start + r], shares[t, r]
            if takes_frame:
                by_blank = leaving * (1 - share)
                before, below = by_blank + by_symbol, leaving * share
            else:
                by_blank = leaving
                node = by_blank + by_symbol
                before, below = node * (1 - share), node * share
            blank_flow[t, r], symbol_flow[t, r] = significant(by_blank), by_symbol
            flow[start + r], by_symbol = significant(before), significant(below)


@serial
def significant(flow: float) -> float:
    return 0.0 if flow < _NEGLIGIBLE else flow


def band_starts(
    blank: Tensor,
    symbol: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    width: int,
    max_step: int,
) -> Tensor:
    starts = torch.empty(blank.shape[:2], dtype=torch.int64)
    _band_starts(blank, symbol, frame_lengths, target_lengths, width, max_step, starts)
    return starts


@kernel
def _band_starts(
    blank: ndarray,
    symbol: ndarray,
    frame_lengths: ndarray,
    target_lengths: ndarray,
    width: int,
    max_step: int,
    starts: ndarray,
) -> None:
    for b in prange(len(blank)):
        last_start = max(target_lengths[b] + 1 - width, 0)
        lowest, lag = last_start, max_step * blank.shape[1]
        for t in range(blank.shape[1] - 1, -1, -1):
            if t < frame_lengths[b] - 1:
                lowest = min(lowest, _best_window(blank[b, t], symbol[b, t], last_start, width))
            lag = min(lag, max_step * t - lowest)
            starts[b, t] = max_step * t - max(lag, 0)


@serial
def _best_window(blank: ndarray, symbol: ndarray, last_start: int, width: int) -> int:
    # Scores are relative to that of the first window.
    best, best_score, window = 0, 0.0, 0.0
    for start in range(1, last_start + 1):
        window += np.float64(blank[start + width - 1]) - blank[start - 1]
        if window - symbol[start - 1] > best_score:
            best, best_score = start, window - symbol[start - 1]
    return best
