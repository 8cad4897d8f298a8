"""Augmentation settings, and draws of gain, band and SpecAugment's masks (Park et al., 2019)."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from mctrain.errors import require
from mctrain.features import FRAMES_PER_SECOND


@dataclass(frozen=True)
class AugmentConfig:
    speeds: list[float] = field(default_factory=lambda: [0.9, 1.0, 1.1])
    min_gain: float = -35.0  # dB. Each cut gets a gain drawn evenly from this range
    max_gain: float = 15.0
    frequency_masks: int = 2
    frequency_mask_bins: int = 20  # the widest mask
    time_mask_share: float = 0.1  # of an utterance's frames, on average
    time_mask_seconds: float = 0.3  # the longest mask
    narrow_band_probability: float = 0.0  # that a cut loses all above 4 kHz, as on a telephone
    noise: bool = True  # whether `noise.source` applies. A corpus can turn these two off
    reverb: bool = True  # and `reverb.source`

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
        chance = self.narrow_band_probability
        require(0 <= chance <= 1, "narrow_band_probability", "from 0 to 1", chance)


def draw_gain(config: AugmentConfig, rng: np.random.Generator) -> float:
    """A gain in dB. A range of no width uses up no random number."""
    if config.min_gain == config.max_gain:
        return config.min_gain
    return rng.uniform(config.min_gain, config.max_gain)


def amplify_samples(samples: np.ndarray, decibels: float) -> np.ndarray:
    return samples * np.float32(10 ** (decibels / 20))


def draw_narrow_band(config: AugmentConfig, rng: np.random.Generator) -> bool:
    """A probability of 0 uses up no random number."""
    return bool(config.narrow_band_probability) and rng.random() < config.narrow_band_probability


@dataclass(frozen=True)
class Masks:
    """The bands and the spans of an utterance that are hidden behind each bin's mean."""

    bands: list[slice]
    spans: list[slice]

    @classmethod
    def draw(cls, frames: int, bins: int, config: AugmentConfig, rng: np.random.Generator) -> Self:
        if not frames:
            return cls([], [])
        bands = _spans(bins, config.frequency_masks, config.frequency_mask_bins, rng)
        # The mean mask is half of the widest. Short utterances get narrower masks, not fewer.
        budget = 2 * config.time_mask_share * frames
        count = math.ceil(budget / (config.time_mask_seconds * FRAMES_PER_SECOND))
        return cls(bands, _spans(frames, count, round(budget / max(count, 1)), rng))

    def mark(self, frames: np.ndarray, bins: np.ndarray) -> None:
        """Set the hidden ones among `frames` and `bins` to 1."""
        for span in self.spans:
            frames[span] = 1
        for band in self.bands:
            bins[band] = 1


def _spans(size: int, count: int, widest: int, rng: np.random.Generator) -> list[slice]:
    spans = []
    for width_draw, start_draw in rng.random((count, 2)).tolist():
        width = int(width_draw * (min(widest, size) + 1))
        start = int(start_draw * (size - width + 1))
        spans.append(slice(start, start + width))
    return spans
