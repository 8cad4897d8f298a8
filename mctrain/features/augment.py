"""Augmentation settings, and SpecAugment's masks (Park et al., 2019)."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from mctrain.errors import require
from mctrain.features import FRAMES_PER_SECOND


@dataclass(frozen=True)
class AugmentConfig:
    speeds: list[float] = field(default_factory=lambda: [0.9, 1.0, 1.1])
    frequency_masks: int = 2
    frequency_mask_bins: int = 20  # the widest mask
    time_mask_share: float = 0.1  # of an utterance's frames, on average
    time_mask_seconds: float = 0.3  # the longest mask

    def __post_init__(self) -> None:
        plausible = bool(self.speeds) and all(0.5 <= speed <= 2 for speed in self.speeds)
        require(plausible, "speeds", "a list of factors from 0.5 to 2", self.speeds)
        for name in ("frequency_masks", "frequency_mask_bins"):
            require(getattr(self, name) >= 0, name, "0 or more", getattr(self, name))
        share, seconds = self.time_mask_share, self.time_mask_seconds
        require(0 <= share <= 0.5, "time_mask_share", "from 0 to 0.5", share)
        require(0.01 <= seconds <= 10, "time_mask_seconds", "from 0.01 to 10", seconds)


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
