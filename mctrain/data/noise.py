"""Adds a random stretch of noise to an utterance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import soxr

from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.data.readers import sounds
from mctrain.data.source import DataConfig, Sources, source_list
from mctrain.errors import UserError, require
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.fbank import SILENCE
from mctrain.features.frontend import Frontend

NOISE = "noise.source"  # its name as a corpus
_MIN_SECONDS = 0.01


@dataclass(frozen=True)
class NoiseConfig:
    source: Sources | None = None
    probability: float = 0.5
    min_snr: float = 10.0  # dB
    max_snr: float = 20.0

    def __post_init__(self) -> None:
        require(0 <= self.probability <= 1, "probability", "from 0 to 1", self.probability)
        require(
            -50 <= self.min_snr <= self.max_snr <= 100,
            "min_snr",
            "from -50 to max_snr, at most 100",
            self.min_snr,
        )


@dataclass(frozen=True)
class Noise:
    corpus: Corpus
    config: NoiseConfig

    @classmethod
    def open(cls, config: NoiseConfig, data: DataConfig) -> Self | None:
        if not config.source:
            return None
        corpus = Corpus.open(NOISE, source_list(config.source), data, sounds)
        rows = corpus.rows[corpus.seconds >= _MIN_SECONDS]
        if not len(rows):
            raise UserError("noise.source holds no audio.")
        return cls(replace(corpus, rows=rows), config)

    def add(self, samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
        """A noise that is too short repeats. Raises UserError if the one drawn is unreadable."""
        if not (part := self._draw(len(samples) / rate, rng)):
            return samples
        noise = np.resize(soxr.resample(*part.audio(), rate), len(samples))
        gain = self._power_gain(np.mean(samples**2), np.mean(noise**2), rng)
        return samples + noise * np.sqrt(gain)

    def add_to_features(
        self, features: np.ndarray, frontend: Frontend, rng: np.random.Generator
    ) -> np.ndarray:
        """As `add`, for (frames, bins) of fbank. Their energies are summed, as lhotse does."""
        if not (part := self._draw(len(features) / FRAMES_PER_SECOND, rng)):
            return features
        noise = part.load(frontend).numpy()
        if noise.max(initial=SILENCE) <= SILENCE + 1:  # which no gain would make a sound
            return features
        energies, noise = np.exp(features), np.resize(np.exp(noise), features.shape)
        return np.log(energies + noise * self._power_gain(energies.mean(), noise.mean(), rng))

    def _draw(self, seconds: float, rng: np.random.Generator) -> Utterance | None:
        """A stretch of noise of at most this length, or none."""
        if rng.random() >= self.config.probability or not seconds:
            return None
        [whole] = self.corpus.utterances(rng.choice(self.corpus.rows, 1))
        seconds = min(max(seconds, _MIN_SECONDS), whole.cut.duration)
        offset = rng.uniform(0, whole.cut.duration - seconds)
        part = whole.cut.truncate(offset=offset, duration=seconds, preserve_id=True)
        return replace(whole, cut=part)

    def _power_gain(self, speech: float, noise: float, rng: np.random.Generator) -> np.float32:
        """What the noise's power is multiplied by, for a drawn signal-to-noise ratio."""
        snr = rng.uniform(self.config.min_snr, self.config.max_snr)
        return np.float32(speech / 10 ** (snr / 10) / max(noise, 1e-12))
