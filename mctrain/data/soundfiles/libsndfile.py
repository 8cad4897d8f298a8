"""Reads, with libsndfile, the files whose header gives their exact length."""

import re
from collections.abc import Iterator

import numpy as np
import soundfile

from mctrain.data.soundfiles.audio_file import (
    TOLERANCE_SECONDS,
    AudioFault,
    AudioFile,
    check_values,
)
from mctrain.data.soundfiles.headers import Content, refuse_joined_flac

# libsndfile passes a truncated file off as a shorter one, and says so only in its log.
_STATED_BYTES = re.compile(r"(?:data|SSND|Data Size|riff) +: (\d+) \(should be (\d+)\)")
_STATED_SAMPLES = re.compile(r"'ds64' chunk of (\d+)")
_SPHERE_SAMPLES = re.compile(rb"sample_count -i (\d+)")
_PLACEHOLDER_BYTES = 0x7F000000  # a file that was written to a pipe says this or more
_INT16_STEP = np.float32(2**-15)


class SoundFile(soundfile.SoundFile):
    """soundfile seeks again after each read of a seekable file, which is slow and spoils an MP3."""

    def seekable(self) -> bool:
        return False

    def can_seek(self) -> bool:
        return super().seekable()


class LibsndfileAudio(AudioFile):
    knows_length = True

    def __init__(self, file: SoundFile, content: Content) -> None:
        self._file, self._held, self._subtype = file, file.frames, file.subtype
        self.rate, self.channels = file.samplerate, file.channels
        self._content, self._position = content, 0
        self._is_flac = content.head.startswith(b"fLaC")
        self._length: int | None = None

    def length(self) -> int:
        self._length = self._length or self._stated_length()
        return self._length

    def _stated_length(self) -> int:
        if self._is_flac:  # whose header counts its samples
            return self._held
        if self._content.head.startswith(b"NIST"):
            count = _SPHERE_SAMPLES.search(self._content.at(0, 1024))
            return max(int(count[1]) if count else 0, self._held)
        if "should be" not in (log := self._file.extra_info):
            return self._held
        if samples := _STATED_SAMPLES.search(log):
            return max(int(samples[1]), self._held)
        stated, held = map(int, sizes.groups()) if (sizes := _STATED_BYTES.search(log)) else (0, 0)
        if held < stated < _PLACEHOLDER_BYTES:
            return self._held * stated // max(held, 1) or self.rate
        return self._held

    def read(self, first: int, count: int) -> np.ndarray:
        samples = self._decode(first, max(0, wanted := min(count, self._held - first)))
        tolerance = TOLERANCE_SECONDS * self.rate
        if first + count >= self._held - tolerance:
            self._check_end()
        if (missing := wanted - len(samples)) > tolerance:
            raise AudioFault(f"is damaged or cut short: {missing / self.rate:.2f} s are missing")
        return check_values(samples) if self._subtype in ("FLOAT", "DOUBLE") else samples

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        return (self.read(first, size) for first in range(0, max(self._held, 1), size))

    def _decode(self, first: int, count: int) -> np.ndarray:
        # After a seek, an MP3's first frames are wrong.
        seeks = count and first != self._position
        early = min(first, self.rate) if seeks and self._subtype.startswith("MPEG") else 0
        # numpy scales plain integers several times as fast as libsndfile does.
        is_plain = self._subtype == "PCM_16" and not self._is_flac
        dtype = "int16" if is_plain else "float32"
        samples = np.empty((early + count, self.channels), dtype)
        try:
            if seeks:
                self._file.seek(first - early)
            if count:
                samples = samples[early : self._file.buffer_read_into(samples, dtype)]
                self._position = first + len(samples)
        except soundfile.LibsndfileError as error:
            cause = error.error_string.rstrip(".")
            raise AudioFault(f"is damaged or cut short ({cause})") from error
        return np.multiply(samples, _INT16_STEP, dtype=np.float32) if is_plain else samples

    def _check_end(self) -> None:
        if self.length() - self._held > TOLERANCE_SECONDS * self.rate:
            raise self.cut_short(self._held, self.length())
        if self._is_flac:
            refuse_joined_flac(self._content)
