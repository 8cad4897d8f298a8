"""Mono samples from an audio file: the span of a cut, or the whole a block at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mctrain.data.soundfiles.audio_file import TOLERANCE_SECONDS, AudioFault, AudioFile
from mctrain.data.soundfiles.opening import open_audio

BLOCK_SECONDS = 60
_OPPOSITE_PHASE = -0.5  # a correlation. Microphones that are merely apart stay above it


def read_span(
    source: Path | str | bytes,
    start: float,
    seconds: float,
    channels: Sequence[int] | None,
    listed_rate: int | None,
    listed_seconds: float,
) -> tuple[np.ndarray, int]:
    """The mono samples of a cut, and their rate. The file must be as its manifest describes it.

    Args:
        source: A file, or its content.
        start: Where the cut starts, in seconds.
        seconds: How long it is.
        channels: Those to mix down, counted from 0. None stands for all.
        listed_rate: The file's rate by the manifest, or None if that is not known.
        listed_seconds: The file's length by the manifest.
    """
    is_last = start + seconds >= listed_seconds - TOLERANCE_SECONDS
    with open_audio(source, None if is_last and not start else listed_seconds) as audio:
        rate = audio.rate
        if listed_rate not in (rate, None):
            raise AudioFault(f"is at {rate} Hz, but is listed at {listed_rate} Hz")
        if channels and max(channels) >= audio.channels:
            raise AudioFault(f"has {audio.channels} channel(s), and so no channel {max(channels)}")
        first, count = round(start * rate), round(seconds * rate)
        # Where a length would cost a decoding, only a cut at the end looks past it.
        beyond = rate if is_last and not audio.knows_length else 0
        samples = audio.read(first, count + beyond)
        end = (first + len(samples)) / rate
        if audio.knows_length or (len(samples) and end > listed_seconds + TOLERANCE_SECONDS):
            check_length(audio.length() / rate, listed_seconds)
    samples = samples[:count]
    missing = count - len(samples)
    if missing > TOLERANCE_SECONDS * rate:
        raise AudioFault(f"ends {missing / rate:.2f} s before the cut does")
    if channels and len(channels) < samples.shape[1]:
        samples = samples[:, channels]
    mono = mix_down(samples)
    return np.pad(mono, (0, missing)) if missing else mono, rate


def check_length(seconds: float, listed_seconds: float) -> None:
    """Refuse a file that is longer than it is listed: its times, and so its texts, may be off."""
    if seconds > listed_seconds + TOLERANCE_SECONDS:
        raise AudioFault(f"is {seconds:.2f} s long, but is listed as {listed_seconds:.2f} s")


def mono_blocks(audio: AudioFile) -> Iterator[np.ndarray]:
    """A whole file, about a minute at a time."""
    return map(mix_down, audio.blocks(BLOCK_SECONDS * audio.rate))


def mix_down(samples: np.ndarray) -> np.ndarray:
    """The mean of (samples, channels). One in opposite phase would cancel, so it is inverted."""
    count = samples.shape[1]
    if count == 1:
        return np.ascontiguousarray(samples[:, 0])
    products = (samples.T @ samples).astype(np.float64)
    means = np.ones(len(samples), np.float32) @ samples / max(len(samples), 1)
    products -= len(samples) * np.outer(means, means)  # an offset is no sound
    energies = products.diagonal().clip(min=0)
    loudest = energies.argmax()
    is_opposite = products[loudest] < _OPPOSITE_PHASE * np.sqrt(energies * energies[loudest])
    return samples @ (np.where(is_opposite == is_opposite[0], 1, -1) / count).astype(np.float32)
