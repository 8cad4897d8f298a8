"""Augmentation settings, gain, and SpecAugment's masks (Park et al., 2019)."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from mctrain.errors import require
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.fbank import SILENCE

_ROUNDING = 0.02  # of stored features, by lilcom


@dataclass(frozen=True)
class AugmentConfig:
    speeds: list[float] = field(default_factory=lambda: [0.9, 1.0, 1.1])
    min_gain: float = -35.0  # dB. Each cut gets a gain drawn evenly from this range
    max_gain: float = 15.0
    frequency_masks: int = 2
    frequency_mask_bins: int = 20  # the widest mask
    time_mask_share: float = 0.1  # of an utterance's frames, on average
    time_mask_seconds: float = 0.3  # the longest mask

    def __post_init__(self) -> None:
        plausible = bool(self.speeds) and all(0.5 <= speed <= 2 for speed in self.speeds)
        require(plausible, "speeds", "a list of factors from 0.5 to 2", self.speeds)
        in_order = -60 <= self.min_gain <= self.max_gain <= 40
        require(in_order, "min_gain", "from -60 to max_gain, which is at most 40", self.min_gain)
        for name in ("frequency_masks", "frequency_mask_bins"):
            require(getattr(self, name) >= 0, name, "0 or more", getattr(self, name))
        share, seconds = self.time_mask_share, self.time_mask_seconds
        require(0 <= share <= 0.5, "time_mask_share", "from 0 to 0.5", share)
        require(0.01 <= seconds <= 10, "time_mask_seconds", "from 0.01 to 10", seconds)


def draw_gain(config: AugmentConfig, rng: np.random.Generator) -> float:
    """A gain in dB. A range of no width uses up no random number."""
    if config.min_gain == config.max_gain:
        return config.min_gain
    return rng.uniform(config.min_gain, config.max_gain)


def amplify_samples(samples: np.ndarray, decibels: float) -> np.ndarray:
    return samples * np.float32(10 ** (decibels / 20))


def amplify_features(features: np.ndarray, decibels: float) -> np.ndarray:
    """The log-mel features of the same audio after a gain. Digital silence stays as it is."""
    shifted = np.maximum(features + np.float32(decibels * np.log(10) / 10), np.float32(SILENCE))
    return np.where(features > SILENCE + _ROUNDING, shifted, features)


def mask_features(features: Tensor, config: AugmentConfig, rng: np.random.Generator) -> None:
    """Hide random bands and spans of (frames, bins) features, in place, behind each bin's mean."""
    values = features.numpy()
    frames, bins = values.shape
    mean = values.mean(axis=0)
    for band in _spans(bins, config.frequency_masks, config.frequency_mask_bins, rng):
        values[:, band] = mean[band]
    # The mean mask is half of the widest. Short utterances get narrower masks, not fewer.
    budget = 2 * config.time_mask_share * frames
    count = int(np.ceil(budget / (config.time_mask_seconds * FRAMES_PER_SECOND)))
    for span in _spans(frames, count, round(budget / max(count, 1)), rng):
        values[span] = mean


def _spans(size: int, count: int, widest: int, rng: np.random.Generator) -> list[slice]:
    spans = []
    for width_draw, start_draw in rng.random((count, 2)).tolist():
        width = int(width_draw * (min(widest, size) + 1))
        start = int(start_draw * (size - width + 1))
        spans.append(slice(start, start + width))
    return spans
