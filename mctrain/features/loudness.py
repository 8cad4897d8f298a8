"""Which parts of an utterance stand out from its background: a rough sign of speech."""

import numpy as np

from mctrain.features.fbank import SILENCE

_DECIBELS = 10 / np.log(10)
_LOUDEST, _QUIETEST = 3, 10  # frames passed over. Shares would change with any silence added
_RISE = 0.3  # of the way from the floor to the peak
_UNDER_PEAK = 15, 40  # dB: the threshold's range, for audio with no pause and for clean audio
_SOFTNESS = 3  # dB


def loudness(features: np.ndarray) -> np.ndarray:
    """From (frames, bins) of fbank to a value for each frame, from 0 (background) to 1 (loud).

    Digital silence says nothing of the background, so it has no part in the threshold.
    """
    levels = _DECIBELS * np.log(np.exp(features).mean(axis=1))
    audible = np.sort(levels[levels > _DECIBELS * SILENCE + 1])
    if not len(audible):
        return np.zeros_like(levels)
    floor = audible[min(_QUIETEST, len(audible) // 10)]
    peak = audible[-1 - min(_LOUDEST, len(audible) // 10)]
    threshold = peak - np.clip((1 - _RISE) * (peak - floor), *_UNDER_PEAK)
    return ((levels - threshold) / (2 * _SOFTNESS) + 0.5).clip(0, 1).astype(np.float32)
