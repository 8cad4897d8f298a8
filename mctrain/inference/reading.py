"""Reads an audio file, or an array of samples, as the encoder's input."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from mctrain.data.soundfiles import AudioFault, AudioFile, mono_blocks, open_audio
from mctrain.data.soundfiles.audio_file import check_values
from mctrain.data.soundfiles.samples import BLOCK_SECONDS, mix_down
from mctrain.errors import UserError, require
from mctrain.features.frontend import Frontend
from mctrain.features.stream import FeatureStream
from mctrain.inference.speech_gate import SpeechGate

if TYPE_CHECKING:
    from mctrain.data.audio import Utterance

_MAX_CHANNELS = 8
_LOWEST_RATE, _HIGHEST_RATE = 1000, 768_000


@dataclass(frozen=True, eq=False)
class Samples:
    """Audio in memory."""

    mono: np.ndarray  # float32, with a full scale of 1
    rate: int

    @classmethod
    def of(cls, samples: Any, sample_rate: Any) -> Self:
        """Check a user's audio, and mix it down.

        Args:
            samples: An array, tensor or list of (samples,), (samples, channels) or (channels,
                samples). Floats have a full scale of 1. int16 and int32 have that of their type.
            sample_rate: In Hz.
        """
        is_rate = (
            isinstance(sample_rate, Real) and _LOWEST_RATE <= float(sample_rate) <= _HIGHEST_RATE
        )
        rule = f"a whole number of Hz from {_LOWEST_RATE:,} to {_HIGHEST_RATE:,}"
        require(is_rate and sample_rate % 1 == 0, "sample_rate", rule, sample_rate)
        try:
            return cls(mix_down(check_values(_by_channel(_as_floats(samples)))), int(sample_rate))
        except AudioFault as fault:
            raise UserError(f"the array {fault}.") from fault

    def __str__(self) -> str:
        return "the array"


Audio = Path | Samples


def input_blocks(
    audio: Audio, frontend: Frontend, gate: SpeechGate | None = None
) -> Iterator[Tensor]:
    """The encoder's input, about a minute at a time. Raises UserError for unreadable audio.

    The samples of `audio` also go to `gate`, if there is one.
    """

    def features(blocks: Iterator[np.ndarray], rate: int) -> Iterator[Tensor]:
        return FeatureStream(frontend, rate).over(gate.add(b, rate) if gate else b for b in blocks)

    if isinstance(audio, Samples):
        size = BLOCK_SECONDS * audio.rate
        blocks = (audio.mono[first : first + size] for first in range(0, len(audio.mono), size))
        yield from features(blocks, audio.rate)
        return
    with _opened(audio) as file:
        yield from features(mono_blocks(file), file.rate)


def utterance_blocks(
    utterance: "Utterance", frontend: Frontend, gate: SpeechGate | None
) -> Iterator[Tensor]:
    """As `input_blocks`, of a corpus's `utterance`, which is loaded when it is first needed."""
    from mctrain.data.readers.cuts import has_usable_features  # lhotse is loaded by now

    if has_usable_features(utterance.cut, frontend):
        yield utterance.load(frontend)
        return
    samples, rate = utterance.audio()
    if gate:
        gate.add(samples, rate)
    yield utterance.trimmed(frontend(samples, rate), frontend)


def whole_input(audio: Audio, frontend: Frontend) -> Tensor:
    return torch.cat(list(input_blocks(audio, frontend)))


def seconds_of(audio: Audio) -> float:
    """A file whose header does not give its exact length is decoded for this."""
    if isinstance(audio, Samples):
        return len(audio.mono) / audio.rate
    with _opened(audio) as file:
        return file.length() / file.rate


@contextmanager
def _opened(path: Path) -> Iterator[AudioFile]:
    try:
        with open_audio(path) as file:
            yield file
    except AudioFault as fault:
        raise UserError(f"{path} {fault}.") from fault


def _as_floats(samples: Any) -> np.ndarray:
    if isinstance(samples, Tensor):
        samples = (samples.float() if samples.is_floating_point() else samples).numpy(force=True)
    try:
        array = np.asarray(samples)
    except ValueError as error:
        raise AudioFault("has rows of different lengths") from error
    if array.dtype.kind == "f":
        return array.astype(np.float32)  # a copy, which the encoder's input may share
    if array.dtype.name not in ("int16", "int32"):
        raise AudioFault(f"must hold floats, int16 or int32, but holds {array.dtype.name}")
    floats = array.astype(np.float32) / -np.iinfo(array.dtype).min
    if array.dtype.name == "int32" and 0 < np.abs(floats).max(initial=0) <= 2**-16:
        raise AudioFault("is int32, but holds only 16-bit values. Convert it to int16")
    return floats


def _by_channel(array: np.ndarray) -> np.ndarray:
    """(samples, channels): the shorter axis is the channels."""
    if array.ndim == 1:
        return array[:, None]
    if array.ndim != 2 or min(array.shape) > _MAX_CHANNELS:
        raise AudioFault(
            f"has the shape {array.shape}, but must be (samples,) or (samples, channels), with at "
            f"most {_MAX_CHANNELS} channels"
        )
    if not array.size:
        return array.reshape(0, 1)
    return array if len(array) >= array.shape[1] else array.T
