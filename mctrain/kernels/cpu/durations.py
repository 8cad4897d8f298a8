"""The transducer recursion where each arc also draws a duration, as a TDT's does.

The forward pass runs in float64. The backward pass divides each node's occupancy between the arcs
into it, and so skips the many nodes that have none.
"""

import math

import numpy as np
from numba import prange
from numpy import ndarray
from torch import Tensor

from mctrain.kernels.cpu.launch import kernel, serial
from mctrain.kernels.cpu.transducer import LOG_NEGLIGIBLE, significant


def duration_forward_backward(
    blank: Tensor,
    symbol: Tensor,
    duration: Tensor,
    durations: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    best_only: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    losses, flow = blank.new_empty(len(blank)), blank.new_zeros(*duration.shape, 2)
    lengths = frame_lengths, target_lengths
    _forward_backward(blank, symbol, duration, durations, *lengths, best_only, losses, flow)
    by_blank, by_symbol = flow.unbind(4)
    return losses, by_blank.sum(3), by_symbol.sum(3), by_blank + by_symbol


@kernel
def _forward_backward(
    blank: ndarray,
    symbol: ndarray,
    duration: ndarray,
    durations: ndarray,
    frame_lengths: ndarray,
    target_lengths: ndarray,
    best_only: bool,
    losses: ndarray,
    flow: ndarray,
) -> None:
    for b in prange(len(blank)):
        sizes = frame_lengths[b], target_lengths[b]
        losses[b] = _utterance(
            blank[b], symbol[b], duration[b], durations, sizes, best_only, flow[b]
        )


@serial
def _utterance(
    blank: ndarray,
    symbol: ndarray,
    duration: ndarray,
    durations: ndarray,
    sizes: tuple[int, int],
    best_only: bool,
    flow: ndarray,
) -> float:
    """Return the loss, and write each arc's occupancy to `flow` (T,U+1,D,2)."""
    (frames, tokens), count = sizes, len(durations)
    alpha, arriving = np.zeros((frames + 1, tokens + 1)), np.empty(2 * count)
    for t in range(frames + 1):
        for u in range(0 if t else 1, tokens + 1):
            _arrivals(blank, symbol, duration, durations, alpha, t, u, arriving)
            alpha[t, u] = _merge(arriving, best_only)
    total = alpha[frames, tokens]
    mass = np.zeros_like(alpha)
    mass[frames, tokens] = total != -np.inf
    for t in range(frames, -1, -1):
        for u in range(tokens, -1 if t else 0, -1):
            if mass[t, u] == 0:
                continue
            _arrivals(blank, symbol, duration, durations, alpha, t, u, arriving)
            for arc in range(2 * count):
                if arriving[arc] == -np.inf or (best_only and arriving[arc] < alpha[t, u]):
                    continue
                is_symbol, k = divmod(arc, count)
                through = significant(mass[t, u] * math.exp(arriving[arc] - alpha[t, u]))
                flow[t - durations[k], u - is_symbol, k, is_symbol] = through
                mass[t - durations[k], u - is_symbol] += through
                if best_only:
                    break
    return -total


@serial
def _arrivals(
    blank: ndarray,
    symbol: ndarray,
    duration: ndarray,
    durations: ndarray,
    alpha: ndarray,
    t: int,
    u: int,
    arriving: ndarray,
) -> None:
    """Write the scores with which the D blanks, and then the D symbols, reach node (t,u)."""
    count = len(durations)
    for k in range(count):
        source = t - durations[k]
        arriving[k] = arriving[count + k] = -np.inf
        if 0 <= source < t:
            arriving[k] = alpha[source, u] + blank[source, u] + duration[source, u, k]
        if source >= 0 and u > 0 and t < len(alpha) - 1:
            before = alpha[source, u - 1]
            arriving[count + k] = before + symbol[source, u - 1] + duration[source, u - 1, k]


@serial
def _merge(scores: ndarray, best_only: bool) -> float:
    best, total = scores.max(), 0.0
    if best_only or not math.isfinite(best):
        return best
    for score in scores:
        if score - best > LOG_NEGLIGIBLE:
            total += math.exp(score - best)
    return best + math.log(total)
