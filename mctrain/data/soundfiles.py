"""Reads mono samples from an audio file, by seeking to just the part that is wanted."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

AUDIO_SUFFIXES = (".wav", ".flac", ".sph", ".mp3", ".ogg", ".opus")
TOLERANCE_SECONDS = 0.1  # by which audio may fall short of what its manifest says
_WAV_CUT_SHORT = re.compile(r"data : (\d+) \(should be (\d+)\)")
_PLACEHOLDER_BYTES = 0x7FFF0000  # a WAV that was written to a pipe says this or more
_UNKNOWN_SAMPLES = 2**62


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


def declared_samples(audio: soundfile.SoundFile, path: Path) -> int:
    """libsndfile would pass a truncated file off as a shorter one, whose text no longer fits."""
    if audio.frames > _UNKNOWN_SAMPLES:
        raise AudioFault("does not say how long it is")
    if (sizes := _WAV_CUT_SHORT.search(audio.extra_info)) and int(sizes[1]) < _PLACEHOLDER_BYTES:
        return audio.frames * int(sizes[1]) // max(int(sizes[2]), 1) or audio.samplerate
    if audio.format == "NIST":
        with path.open("rb") as file:
            count = re.search(rb"sample_count -i (\d+)", file.read(1024))
        return int(count[1]) if count else audio.frames
    if audio.format == "OGG" and _ends_within_a_page(path):
        raise AudioFault("is cut short")
    return audio.frames


def _ends_within_a_page(path: Path) -> bool:
    """An Ogg page has 27 bytes, the last of which counts the sizes of segments that follow."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2**16))
        page = b"OggS\0" + file.read().rpartition(b"OggS\0")[2]
    return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])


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
