"""Resampling by soxr, and the same filter as a matrix, which a device applies to a whole batch."""

import math
from functools import lru_cache

import numpy as np
import soxr

from mctrain.features import FRAMES_PER_SECOND

NARROW_RATE = 8000  # of telephone audio
# Beyond these, soxr's filter is under a millionth of its peak.
_HALF_FILTER_SAMPLES = 112  # at the lower of the two rates
_HALF_NARROW_FILTER_FRAMES = 1.8


def resample(samples: np.ndarray, rate: float, to_rate: int, is_narrow: bool = False) -> np.ndarray:
    """Convert audio to another rate. Playing faster is reading at a higher `rate`.

    Args:
        samples: Float32, of shape (samples,) or (samples, channels).
        rate: Theirs, times any speed.
        to_rate: That of the result.
        is_narrow: Whether they go by way of `NARROW_RATE`, as a telephone call would have.
    """
    if is_narrow and min(rate, to_rate) > NARROW_RATE:
        spare = np.zeros((math.ceil(rate / NARROW_RATE), *samples.shape[1:]), np.float32)
        narrow = soxr.resample(np.concatenate([samples, spare]), rate, NARROW_RATE)
        length = resampled_length(len(samples), rate, to_rate)
        return soxr.resample(narrow, NARROW_RATE, to_rate)[:length]
    return samples if rate == to_rate else soxr.resample(samples, rate, to_rate)


def resampled_length(samples: int, rate: float, to_rate: int) -> int:
    return int(samples / (rate / to_rate) + 0.5)


def filter_margin(step: int, hop: int, is_narrow: bool) -> int:
    """How many input samples on each side of a block of `step` reach its `hop` output samples."""
    if is_narrow:
        return max(math.ceil(_HALF_NARROW_FILTER_FRAMES * step), filter_margin(step, hop, False))
    return 0 if step == hop else math.ceil(_HALF_FILTER_SAMPLES * max(1, step / hop))


@lru_cache(maxsize=64)
def polyphase_matrix(step: int, hop: int, is_narrow: bool, margin: int, width: int) -> np.ndarray:
    """(width, hop): takes the input from `margin` samples before a block to that block's output.

    A block is 10 ms: `step` samples of input and `hop` of output. The matrix is measured, by
    giving `resample` an impulse at each place in a block, so there is no second filter design.
    """
    reach = -(-max(margin, width - margin) // step)  # in blocks
    impulses = np.zeros(((2 * reach + 1) * step, step), np.float32)
    impulses[reach * step : (reach + 1) * step] = np.eye(step)
    responses = resample(impulses, step * FRAMES_PER_SECOND, hop * FRAMES_PER_SECOND, is_narrow)
    matrix = responses.reshape(-1, hop, step)[::-1].transpose(0, 2, 1).reshape(-1, hop)
    return matrix[reach * step - margin :][:width].copy()
