"""Reads mono samples from an audio file, by seeking to just the part that is wanted."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

AUDIO_SUFFIXES = (".wav", ".flac", ".sph", ".mp3", ".ogg", ".opus")
TOLERANCE_SECONDS = 0.1  # by which audio may fall short of what its manifest says


class AudioFault(Exception):
    """Why a file cannot be used, in words that follow its name."""


@contextmanager
def open_audio(path: Path) -> Iterator[soundfile.SoundFile]:
    """The format is told from the content, whatever the file's name says."""
    try:
        with path.open("rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as audio:
            yield audio
    except FileNotFoundError as error:
        raise AudioFault("does not exist") from error
    except OSError as error:
        raise AudioFault(f"cannot be read: {error.strerror}") from error
    except soundfile.LibsndfileError as error:
        raise AudioFault(f"is not readable audio: {error.error_string.rstrip('.')}") from error


def audio_files(folder: Path) -> list[Path]:
    """All under a folder, but for hidden ones."""
    paths = folder.rglob("[!.]*")
    return sorted(
        path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES and path.is_file()
    )


def read_span(
    path: Path, rate: int, start: float, seconds: float, channels: Sequence[int]
) -> np.ndarray:
    """The mean of some channels of a file, which must be as its manifest describes it."""
    first, count = round(start * rate), round(seconds * rate)
    with open_audio(path) as audio:
        if audio.samplerate != rate:
            raise AudioFault(f"is at {audio.samplerate} Hz, but is listed at {rate} Hz")
        if max(channels) >= audio.channels:
            raise AudioFault(f"has {audio.channels} channel(s), and so no channel {max(channels)}")
        samples = _read(audio, first, count)
    missing = count - len(samples)
    if missing > TOLERANCE_SECONDS * rate:
        raise AudioFault(f"ends {missing / rate:.2f} s before the cut does")
    mono = samples[:, channels[0]] if len(channels) == 1 else samples[:, channels].mean(axis=1)
    return np.pad(mono, (0, missing)) if missing else np.ascontiguousarray(mono)


def mono_blocks(audio: soundfile.SoundFile) -> Iterator[np.ndarray]:
    """A whole file, a minute at a time."""
    size, first = 60 * audio.samplerate, 0
    while len(block := _read(audio, first, size)):
        first += size
        if not np.isfinite(block).all():
            raise AudioFault("holds NaN or infinite samples")
        yield block[:, 0] if audio.channels == 1 else block.mean(axis=1)


def _read(audio: soundfile.SoundFile, first: int, count: int) -> np.ndarray:
    """(samples, channels): fewer than `count` at the file's end."""
    # After any seek, which soundfile also makes between reads, an MP3's first frames are wrong.
    early = min(first, audio.samplerate) if audio.format == "MP3" else 0
    if first >= audio.frames:
        return np.zeros((0, audio.channels), np.float32)
    if first:
        audio.seek(first - early)
    return audio.read(min(count, audio.frames - first) + early, "float32", always_2d=True)[early:]
