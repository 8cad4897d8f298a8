"""Which parts of an utterance stand out from its background: a rough sign of speech."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mctrain.features.fbank import SILENCE

_DECIBELS = 10 / np.log(10)
_LOUDEST, _QUIETEST = 3, 10  # frames passed over. Shares would change with any silence added
_RISE = 0.3  # of the way from the floor to the peak
_UNDER_PEAK = 15, 40  # dB: the threshold's range, for audio with no pause and for clean audio
_FRAMES_AT_ONCE = 2048
_ABOVE_ALL = 1000  # dB


def loudness(features: np.ndarray) -> np.ndarray:
    """From (frames, bins) of fbank to a value for each frame, from 0 (background) to 1 (loud)."""
    if not (frames := len(features)):
        return np.zeros(0, np.float32)
    batch, ranks = torch.from_numpy(features)[None], torch.from_numpy(rank_table(frames))
    return batch_loudness(batch, torch.ones(1, frames), ranks)[0].numpy()


def batch_loudness(features: Tensor, is_frame: Tensor, ranks: Tensor) -> Tensor:
    """As `loudness`, for a batch on any device.

    Digital silence says nothing of the background, so it has no part in the threshold.

    Args:
        features: (B, T, bins).
        is_frame: (B, T): 1, or 0 for padding, whose loudness is 0.
        ranks: `rank_table(T)`.
    """
    levels = torch.xlogy(_DECIBELS, _energies(features).mul_(is_frame))
    is_silent = levels <= _DECIBELS * SILENCE + 1
    ordered = _sorted(levels.masked_fill(is_silent, _ABOVE_ALL))
    floor, peak = ordered.gather(1, ranks[is_silent.sum(dim=1)]).split(1, dim=1)
    extent = (peak - floor).clamp_(*(decibels / (1 - _RISE) for decibels in _UNDER_PEAK))
    threshold = peak.sub(extent, alpha=1 - _RISE)
    return F.hardsigmoid(levels.sub_(threshold))  # from 0 at -3 dB to 1 at +3 dB


def rank_table(frames: int) -> np.ndarray:
    """(frames + 1, 2): for each count of silent frames, the ranks of the floor and of the peak."""
    audible = np.arange(frames, -1, -1)
    peaks = audible - 1 - np.minimum(_LOUDEST, audible // 10)
    return np.stack([np.minimum(_QUIETEST, audible // 10), peaks.clip(min=0)], axis=1)


def _energies(features: Tensor) -> Tensor:
    """Each frame's mean. A CPU takes as many rows at a time as stay in its cache."""
    if not features.is_cpu:
        return features.exp().mean(dim=2)
    parts = features.split(max(1, _FRAMES_AT_ONCE // features.shape[1]))
    return torch.cat([part.exp().mean(dim=2) for part in parts])


def _sorted(levels: Tensor) -> Tensor:
    """On a CPU, numpy sorts ten times as fast."""
    return torch.from_numpy(np.sort(levels.numpy())) if levels.is_cpu else levels.sort().values
