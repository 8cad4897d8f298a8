"""The normaliser of the simple joiner: a matrix product in the log semiring.

It is an ordinary product of exponentials, each row shifted by its peak. Where the peaks of the two
rows disagree so much that the product underflows, the cell is summed again in the log domain.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor
from torch.autograd.function import once_differentiable

from mctrain.kernels.cpu.launch import kernel, serial
from mctrain.kernels.cpu.vector_math import exp, logsumexp, peak


def log_matmul(am: Tensor, lm: Tensor, frame_lengths: Tensor, target_lengths: Tensor) -> Tensor:
    return _LogMatmul.apply(am, lm, frame_lengths, target_lengths + 1)


class _LogMatmul(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx: Any, am: Tensor, lm: Tensor, frames: Tensor, positions: Tensor) -> Tensor:
        am_exp, am_peak = _shifted_exp(am, frames)
        lm_exp, lm_peak = _shifted_exp(lm, positions)
        sums = am_exp @ lm_exp.mT
        # Each of the V terms may have lost up to sqrt(tiny).
        limits = torch.finfo(am.dtype)
        lost = sums < am.shape[2] * math.sqrt(limits.tiny) / limits.eps
        sums.masked_fill_(lost, 1)
        result = sums.log().add_(am_peak[:, :, None]).add_(lm_peak[:, None])
        _sum_lost_cells(am, lm, frames, positions, lost, result)
        ctx.save_for_backward(am, lm, frames, positions, am_exp, lm_exp, sums, lost, result)
        return result

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        am, lm, frames, positions, am_exp, lm_exp, sums, lost, result = ctx.saved_tensors
        ratio = (grad / sums).masked_fill_(lost, 0)
        am_grad = (ratio @ lm_exp).mul_(am_exp)
        lm_grad = (ratio.mT @ am_exp).mul_(lm_exp)
        _add_lost_gradients(am, lm, frames, positions, lost, result, grad, am_grad, lm_grad)
        return am_grad, lm_grad, None, None


def _shifted_exp(scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return exp(row - its peak), and the peaks. Both are 0 in the padding."""
    values, peaks = scores.new_empty(scores.shape), scores.new_empty(scores.shape[:2])
    _exp_rows(scores, lengths, values, peaks)
    return values, peaks


@kernel
def _exp_rows(scores: ndarray, lengths: ndarray, values: ndarray, peaks: ndarray) -> None:
    rows = scores.shape[1]
    for n in prange(peaks.size):
        b, row = divmod(np.int64(n), rows)
        peaks[b, row] = _exp_row(scores[b, row], row < lengths[b], values[b, row])


@serial
def _exp_row(scores: ndarray, present: bool, values: ndarray) -> float:
    if not present:
        values[:] = 0
        return 0.0
    largest = peak(scores)
    for v in range(len(scores)):
        values[v] = exp(scores[v] - largest)
    return largest


@serial
def _sum_utterance(
    am: ndarray, lm: ndarray, frames: int, positions: int, lost: ndarray, result: ndarray
) -> None:
    joint = np.empty_like(am[0])
    for t in range(frames):
        for u in range(positions):
            if lost[t, u]:
                for v in range(len(joint)):
                    joint[v] = am[t, v] + lm[u, v]
                result[t, u] = logsumexp(joint)
    result[frames:] = 0
    result[:, positions:] = 0


@kernel
def _sum_lost_cells(
    am: ndarray, lm: ndarray, frames: ndarray, positions: ndarray, lost: ndarray, result: ndarray
) -> None:
    for b in prange(len(am)):
        _sum_utterance(am[b], lm[b], frames[b], positions[b], lost[b], result[b])


@kernel
def _add_lost_gradients(
    am: ndarray,
    lm: ndarray,
    frames: ndarray,
    positions: ndarray,
    lost: ndarray,
    result: ndarray,
    grad: ndarray,
    am_grad: ndarray,
    lm_grad: ndarray,
) -> None:
    for b in prange(len(am)):
        for t in range(frames[b]):
            for u in range(positions[b]):
                if lost[b, t, u] and grad[b, t, u] != 0:
                    weight, normaliser = grad[b, t, u], result[b, t, u]
                    for v in range(am.shape[2]):
                        share = weight * exp(am[b, t, v] + lm[b, u, v] - normaliser)
                        am_grad[b, t, v] += share
                        lm_grad[b, u, v] += share
