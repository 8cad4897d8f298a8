"""Adds a random stretch of noise to an utterance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import soxr

from mctrain.data.corpus import Corpus
from mctrain.data.readers import sounds
from mctrain.data.source import DataConfig, Sources, source_list
from mctrain.errors import UserError, require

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
        if rng.random() >= self.config.probability or not len(samples):
            return samples
        [whole] = self.corpus.utterances(rng.choice(self.corpus.rows, 1))
        seconds = min(max(len(samples) / rate, _MIN_SECONDS), whole.cut.duration)
        offset = rng.uniform(0, whole.cut.duration - seconds)
        part = replace(
            whole, cut=whole.cut.truncate(offset=offset, duration=seconds, preserve_id=True)
        )
        noise = np.resize(soxr.resample(part.samples(), part.sample_rate, rate), len(samples))
        wanted = np.mean(samples**2) / 10 ** (
            rng.uniform(self.config.min_snr, self.config.max_snr) / 10
        )
        return samples + noise * np.float32(np.sqrt(wanted / max(np.mean(noise**2), 1e-12)))
