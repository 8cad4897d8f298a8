"""The arc scores of the simple joiner, and their gradients. See `mctrain.kernels.factored`."""

import math

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from mctrain.kernels.cpu.launch import kernel, serial
from mctrain.kernels.cpu.vector_math import exp, log, logsumexp, peak
from mctrain.kernels.factored import FactoredJoiner, Side


class SimpleJoiner(FactoredJoiner):
    def _exponentiate(self, logits: Tensor, lengths: Tensor) -> Side:
        side = Side(
            logits, lengths, torch.empty_like(logits), *logits.new_zeros(2, *logits.shape[:2])
        )
        _exponentiate(*side)
        return side

    def _score(self) -> None:
        am, lm, limits = self.am, self.lm, torch.finfo(self.inverses.dtype)
        # Each of the V terms may have lost up to sqrt(tiny).
        trusted = am.logits.shape[2] * math.sqrt(limits.tiny) / limits.eps
        sides = am.logits, am.lengths, am.peaks, lm.logits, lm.lengths, lm.peaks, lm.normalisers
        cells = self.inverses, self.normalisers, self.blank, self.symbol
        _score(*sides, self.labels, *self.scales, trusted, *cells)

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
        cells = self.inverses, self.normalisers, blank, symbol
        others = other.logits, other.lengths, self.labels
        _differentiate(is_lm, *side, *others, *self.scales, *cells, products)
        grad.copy_(products)


@kernel
def _exponentiate(
    logits: ndarray, lengths: ndarray, exps: ndarray, peaks: ndarray, normalisers: ndarray
) -> None:
    for n in prange(peaks.size):
        b, i = divmod(np.int64(n), logits.shape[1])
        if i < lengths[b]:
            peaks[b, i], normalisers[b, i] = _exponentiate_row(logits[b, i], exps[b, i])
        else:
            exps[b, i] = 0


@serial
def _exponentiate_row(logits: ndarray, exps: ndarray) -> tuple[float, float]:
    largest, total = peak(logits), logits.dtype.type(0)
    for v in range(len(logits)):
        value = exp(logits[v] - largest)
        exps[v] = value
        total += value
    return largest, largest + math.log(total)


@kernel
def _score(
    am: ndarray,
    frames: ndarray,
    am_peaks: ndarray,
    lm: ndarray,
    positions: ndarray,
    lm_peaks: ndarray,
    lm_normalisers: ndarray,
    labels: ndarray,
    joint_scale: float,
    lm_scale: float,
    trusted: float,
    inverses: ndarray,
    normalisers: ndarray,
    blank: ndarray,
    symbol: ndarray,
) -> None:
    for b in prange(len(am)):
        count = positions[b]
        lm_blank, lm_symbol = np.empty(count), np.empty(count)
        for u in range(count):
            alone = lm_scale * lm_normalisers[b, u]
            lm_blank[u] = (joint_scale + lm_scale) * lm[b, u, 0] - alone
            lm_symbol[u] = (joint_scale + lm_scale) * lm[b, u, labels[b, u]] - alone
        for t in range(am.shape[1]):
            stop, row, logs = count if t < frames[b] else 0, am[b, t], normalisers[b, t]
            _normalise(
                row, am_peaks[b, t], lm[b], lm_peaks[b], trusted, inverses[b, t, :stop], logs
            )
            for u in range(stop):
                blank[b, t, u] = joint_scale * (row[0] - logs[u]) + lm_blank[u]
                symbol[b, t, u] = joint_scale * (row[labels[b, u]] - logs[u]) + lm_symbol[u]
            for u in range(stop, len(logs)):
                blank[b, t, u] = symbol[b, t, u] = logs[u] = 0


@serial
def _normalise(
    am: ndarray,
    am_peak: float,
    lm: ndarray,
    lm_peaks: ndarray,
    trusted: float,
    sums: ndarray,
    normalisers: ndarray,
) -> None:
    """Fill in one frame's normalisers, and invert its `sums`."""
    for u in range(len(sums)):
        normalisers[u] = log(sums[u]) + am_peak + lm_peaks[u]
        sums[u] = 0 if sums[u] < trusted else 1 / sums[u]
    for u in range(len(sums)):
        if sums[u] == 0:
            normalisers[u] = logsumexp(am + lm[u])


@kernel
def _differentiate(
    is_lm: bool,
    logits: ndarray,
    lengths: ndarray,
    exps: ndarray,
    peaks: ndarray,
    row_normalisers: ndarray,
    other: ndarray,
    other_lengths: ndarray,
    labels: ndarray,
    joint_scale: float,
    lm_scale: float,
    inverses: ndarray,
    normalisers: ndarray,
    blank: ndarray,
    symbol: ndarray,
    grads: ndarray,
) -> None:
    """Turn the products in `grads`, which are 0 in the padding, into the gradient."""
    alone_scale = lm_scale if is_lm else 0.0
    for n in prange(peaks.size):
        b, i = divmod(np.int64(n), logits.shape[1])
        if i >= lengths[b]:
            grads[b, i] = 0
            continue
        grad, visits, blanks = grads[b, i], 0.0, 0.0
        _scale_row(grad, exps[b, i], joint_scale)
        for k in range(other_lengths[b]):
            t, u = (k, i) if is_lm else (i, k)
            weight = blank[b, t, u] + symbol[b, t, u]
            if weight == 0:
                continue
            visits, blanks = visits + weight, blanks + blank[b, t, u]
            grad[labels[b, u]] -= (joint_scale + alone_scale) * symbol[b, t, u]
            if inverses[b, t, u] == 0:
                for v in range(len(grad)):
                    joint = logits[b, i, v] + other[b, k, v] - normalisers[b, t, u]
                    grad[v] += joint_scale * weight * exp(joint)
        grad[0] -= (joint_scale + alone_scale) * blanks
        if alone_scale:
            share = alone_scale * visits * math.exp(peaks[b, i] - row_normalisers[b, i])
            for v in range(len(grad)):
                grad[v] += share * exps[b, i, v]


@serial
def _scale_row(row: ndarray, factors: ndarray, scale: float) -> None:
    narrow = row.dtype.type(scale)
    for v in range(len(row)):
        row[v] *= factors[v] * narrow
