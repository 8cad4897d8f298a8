"""The forward-backward of CTC's standard topology. Scores add up in float64."""

import numpy as np
from numba import prange
from numpy import ndarray
from torch import Tensor

from mctrain.kernels.cpu.launch import kernel, serial
from mctrain.kernels.cpu.vector_math import exp, log
from mctrain.kernels.precision import score_dtype

_NEGLIGIBLE = 1e-18  # a smaller flow is dropped, before it can become a slow denormal


def ctc_sums(
    scores: Tensor, labels: Tensor, frame_lengths: Tensor, target_lengths: Tensor, with_flows: bool
) -> list[Tensor]:
    scores = scores.to(score_dtype(scores.dtype))
    losses = scores.new_empty(len(scores))
    flows = scores.new_zeros(len(scores), scores.shape[1] * with_flows, labels.shape[1])
    _ctc_sums(scores, labels, frame_lengths, target_lengths, losses, flows)
    return [losses, flows] if with_flows else [losses]


@kernel
def _ctc_sums(
    scores: ndarray,
    labels: ndarray,
    frame_lengths: ndarray,
    target_lengths: ndarray,
    losses: ndarray,
    flows: ndarray,
) -> None:
    for b in prange(len(scores)):
        tokens = labels[b, : target_lengths[b] + 1]
        total, shares = _forward(scores[b, : frame_lengths[b]], tokens, flows.shape[1] > 0)
        losses[b] = -total
        if flows.shape[1] and total != -np.inf:
            _backward(shares, tokens, flows[b])


@serial
def _merge(first: ndarray, second: ndarray, merged: ndarray, shares: ndarray) -> None:
    """Write the logaddexp of two rows, and the second one's share of it."""
    narrow = shares.dtype.type
    for u in range(len(merged)):
        a, b = first[u], second[u]
        gap = narrow(0.0 if a == b else b - a)
        ratio = exp(-abs(gap))
        merged[u] = (b if gap > 0 else a) + log(narrow(1) + ratio)
        shares[u] = (narrow(1) if gap > 0 else ratio) / (narrow(1) + ratio)


@serial
def _forward(scores: ndarray, labels: ndarray, remember: bool) -> tuple[float, ndarray]:
    """Return the total, and each frame's shares of token(u-1) and of entry(u)."""
    count = len(labels)
    shares = np.empty((len(scores) + 1 if remember else 1, 2, count), scores.dtype)
    blank, token = np.full(count, -np.inf), np.full(count + 1, -np.inf)  # token(u) is at u + 1
    arrived, entry, held = np.empty(count), np.empty(count), np.empty(count)
    blank[0] = 0
    for t in range(len(scores)):
        frame, share = scores[t], shares[t if remember else 0]
        _merge(blank, token, arrived, share[0])
        for u in range(count):
            entry[u] = blank[u] if u and labels[u] == labels[u - 1] else arrived[u]
            blank[u] = arrived[u] + frame[0]
        _merge(token[1:], entry, held, share[1])
        for u in range(count - 1):
            token[u + 1] = held[u] + frame[np.uint32(labels[u])]
    _merge(blank, token, arrived, shares[-1, 0])
    return arrived[-1], shares


@serial
def _backward(shares: ndarray, labels: ndarray, flows: ndarray) -> None:
    last = len(labels) - 1
    blank, token = np.zeros(last + 1), np.zeros(last + 2)
    blank[last], token[last] = 1 - np.float64(shares[-1, 0, last]), shares[-1, 0, last]
    for t in range(len(shares) - 2, -1, -1):
        blanks = 0.0
        for u in range(last + 1):
            if blank[u] + token[u + 1] < _NEGLIGIBLE:
                blank[u] = token[u + 1] = 0
                continue
            flows[t, u], blanks = -token[u + 1], blanks + blank[u]
            entry = token[u + 1] * shares[t, 1, u]
            direct = entry if u and labels[u] == labels[u - 1] else 0.0
            mass = blank[u] + (entry - direct)
            moved = mass * shares[t, 0, u]
            blank[u] = mass - moved + direct
            token[u + 1] -= entry
            token[u] += moved
        flows[t, last] = -blanks
