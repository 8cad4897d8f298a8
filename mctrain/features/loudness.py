"""Which parts of an utterance stand out from its background: a rough sign of speech."""

import numpy as np

from mctrain.features.fbank import SILENCE

_DECIBELS = 10 / np.log(10)
_PEAK_QUANTILE, _FLOOR_QUANTILE = 0.99, 0.1
_OVER_FLOOR = 6  # dB
_UNDER_PEAK = 40, 15  # dB: the threshold's range, for clean audio and for audio with no pause
_SOFTNESS = 3  # dB


def loudness(features: np.ndarray) -> np.ndarray:
    """From (frames, bins) of fbank to a value for each frame, from 0 (background) to 1 (loud).

    Digital silence says nothing of the background, so it has no part in the threshold.
    """
    levels = _DECIBELS * np.log(np.exp(features).mean(axis=1))
    heard = np.sort(levels[levels > _DECIBELS * SILENCE + 1])
    if not len(heard):
        return np.zeros_like(levels)
    floor, peak = (heard[int(q * len(heard))] for q in (_FLOOR_QUANTILE, _PEAK_QUANTILE))
    threshold = min(max(floor + _OVER_FLOOR, peak - _UNDER_PEAK[0]), peak - _UNDER_PEAK[1])
    return ((levels - threshold) / (2 * _SOFTNESS) + 0.5).clip(0, 1).astype(np.float32)
