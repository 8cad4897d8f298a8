"""Draws stretches of noise, and rooms' impulse responses, for training utterances."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from lhotse import fastcopy

from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.data.feature_cache.store import FeatureCache
from mctrain.data.notes import tell
from mctrain.data.readers import sounds
from mctrain.data.readers.entry import Note
from mctrain.data.source import DataConfig, Source, Sources, source_list
from mctrain.errors import UserError, require
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.effects import NoiseDraw
from mctrain.features.frontend import Frontend
from mctrain.features.resampling import resample
from mctrain.features.stored_rows import CODE_STEP, to_codes

NOISE, REVERB = "noise.source", "reverb.source"  # their names as corpora
_MIN_SECONDS = 0.01
_INAUDIBLE_CODE = 1 / CODE_STEP  # so near to digital silence that no gain would make it a sound


@dataclass(frozen=True)
class NoiseConfig:
    source: Sources | None = None
    probability: float = 0.5
    min_snr: float = 10.0  # dB
    max_snr: float = 20.0
    optional: bool = False  # whether a run goes on without the sources that do not exist

    def __post_init__(self) -> None:
        require(0 <= self.probability <= 1, "probability", "from 0 to 1", self.probability)
        require(
            -50 <= self.min_snr <= self.max_snr <= 100,
            "min_snr",
            "from -50 to max_snr, at most 100",
            self.min_snr,
        )


@dataclass(frozen=True)
class ReverbConfig:
    source: Sources | None = None  # of impulse responses
    probability: float = 0.3

    def __post_init__(self) -> None:
        require(0 <= self.probability <= 1, "probability", "from 0 to 1", self.probability)


@dataclass(frozen=True)
class _Stretch:
    whole: Utterance
    offset: float
    seconds: float

    def utterance(self) -> Utterance:
        cut = self.whole.cut.truncate(offset=self.offset, duration=self.seconds, preserve_id=True)
        return replace(self.whole, cut=cut)


@dataclass(frozen=True)
class Noise:
    """A noise that is too short repeats. Draws raise UserError if theirs is unreadable."""

    corpus: Corpus
    config: NoiseConfig

    @classmethod
    def open(cls, config: NoiseConfig, data: DataConfig) -> Self | None:
        sources = source_list(config.source)
        if config.optional and (missing := [s for s in sources if not s.exists]):
            names = ", ".join(source.path for source in missing)
            tell(Note(NOISE, f"training goes on without the noise of {names}: not found.", False))
            sources = [source for source in sources if source.exists]
        return cls(_open_sounds(NOISE, sources, data), config) if sources else None

    def draw_samples(self, count: int, rate: int, rng: np.random.Generator) -> NoiseDraw | None:
        """The noise, if any, for `count` samples at `rate`."""
        if not (stretch := self._draw(count / rate, rng)):
            return None
        samples = resample(*stretch.utterance().audio(), rate)
        return self._with_snr(samples if len(samples) == count else np.resize(samples, count), rng)

    def draw_codes(
        self, frames: int, frontend: Frontend, cache: FeatureCache | None, rng: np.random.Generator
    ) -> NoiseDraw | None:
        """The noise, if any, for `frames` of stored features. It comes from `cache` if it can."""
        if not (stretch := self._draw(frames / FRAMES_PER_SECOND, rng)):
            return None
        first = int(stretch.offset * FRAMES_PER_SECOND)
        codes = cache.read(stretch.whole, first, frames) if cache else None
        if codes is None:
            codes = to_codes(stretch.utterance().load(frontend).numpy())
        if codes.max(initial=0) <= _INAUDIBLE_CODE:
            return None
        shape = frames, frontend.mel_bins
        return self._with_snr(codes if len(codes) == frames else np.resize(codes, shape), rng)

    def _draw(self, seconds: float, rng: np.random.Generator) -> _Stretch | None:
        """A stretch of noise of at most this length, or none."""
        if rng.random() >= self.config.probability or not seconds:
            return None
        [whole] = self.corpus.utterances(rng.choice(self.corpus.rows, 1))
        seconds = min(max(seconds, _MIN_SECONDS), whole.cut.duration)
        return _Stretch(whole, rng.uniform(0, whole.cut.duration - seconds), seconds)

    def _with_snr(self, values: np.ndarray, rng: np.random.Generator) -> NoiseDraw:
        return NoiseDraw(values, rng.uniform(self.config.min_snr, self.config.max_snr))


@dataclass(frozen=True)
class Reverb:
    corpus: Corpus
    config: ReverbConfig

    @classmethod
    def open(cls, config: ReverbConfig, data: DataConfig) -> Self | None:
        sources = source_list(config.source)
        return cls(_open_sounds(REVERB, sources, data), config) if sources else None

    def draw(self, rng: np.random.Generator) -> Utterance | None:
        """The recording of a room, or none."""
        if rng.random() >= self.config.probability:
            return None
        return self.corpus.utterances(rng.choice(self.corpus.rows, 1))[0]


def impulse_response(room: Utterance, rate: int) -> np.ndarray:
    """At most a second of it at `rate`, from its peak on, so that no word moves in time."""
    if isinstance(channels := getattr(room.cut, "channel", None), list) and channels[1:]:
        # A mix of an array's microphones would have several direct sounds.
        room = replace(room, cut=fastcopy(room.cut, channel=channels[:1]))
    samples, room_rate = room.audio()
    room.refuse_silence(samples)
    samples = resample(samples, room_rate, rate)
    peak = np.abs(samples).argmax()
    return samples[peak : peak + rate] / samples[peak]


def _open_sounds(name: str, sources: list[Source], data: DataConfig) -> Corpus:
    corpus = Corpus.open(name, sources, data, sounds)
    rows = corpus.rows[corpus.seconds[corpus.rows] >= _MIN_SECONDS]
    if not len(rows):
        raise UserError(f"{name} holds no audio.")
    return replace(corpus, rows=rows)
