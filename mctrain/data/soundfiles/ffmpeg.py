"""Decodes, with FFmpeg's libraries, all that libsndfile lacks or misreads. Video is among it."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby, islice
from typing import Any, BinaryIO, cast

import av
import numpy as np

from mctrain.data.soundfiles.audio_file import (
    TOLERANCE_SECONDS,
    AudioFault,
    AudioFile,
    check_values,
)

# A playlist must not make FFmpeg open other files or addresses. A WAV comes here when its header
# understates its length.
_OPTIONS = {"protocol_whitelist": "none", "ignore_length": "1"}
_STORE_TIMES = ("mov", "matroska")  # formats in which a pause may have no packets
_SEEK_EXACTLY = (*_STORE_TIMES, "mp3", "aac", "flac", "wav")  # others are decoded from their start
_STATE_LENGTH = ("mov", "flac")
_LEAD_IN_SECONDS = 1  # decoded before a span, since a frame depends on those before it
_HEADER_SLACK_SECONDS = 0.5  # for codecs' delay and padding
_MAX_BAD_SECONDS = 1.0  # of bad packets in a row. The seam of two joined files has a few
_MAX_GAP_SECONDS = 3600
_Frames = Iterator[av.AudioFrame | float]  # a number is the seconds of a bad packet


class FfmpegAudio(AudioFile):
    """The main audio track. Time 0 is its first sample.

    Args:
        file: Open for reading. The caller closes it, after `close`.
        stated_seconds: The length that a header states, if FFmpeg would not tell it from a guess.
        rate: The rate to give. Default: that of the first frame.
        links: The bytes of each joined Ogg file. FFmpeg would stop where their formats differ.
    """

    knows_length = False

    def __init__(
        self,
        file: BinaryIO,
        stated_seconds: float | None = None,
        rate: int | None = None,
        links: Sequence[range] = (),
    ) -> None:
        self._file, self._links = file, links
        self._container: Any = None
        try:
            self._unread: _Frames | None = self._from_start()
            first = next((f for f in self._unread if isinstance(f, av.AudioFrame)), None)
            if first is None:
                raise AudioFault("is not readable audio: it holds no samples")
        except AudioFault:
            self.close()
            raise
        self._unread = chain([first], self._unread)
        self._first_rate, self._layout = first.sample_rate, first.layout
        self._origin = first.time or 0.0
        self.rate, self.channels = rate or first.sample_rate, first.layout.nb_channels
        self._stated = round((stated_seconds or self._stated_seconds()) * self.rate)

    def close(self) -> None:
        if self._container:
            self._container.close()

    def length(self) -> int:
        held = max((start + len(chunk) for start, chunk in self._chunks(0)), default=0)
        return self._stated if self._is_cut_short(held) else held

    def read(self, first: int, count: int) -> np.ndarray:
        parts = [self._silence(0)]
        for start, chunk in self._checked_chunks(first):
            parts.append(chunk[max(first - start, 0) : first + count - start])
            if start + len(chunk) >= first + count:
                break
        return check_values(np.concatenate(parts))

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        parts, block_start = [], 0
        for start, chunk in self._checked_chunks(0):
            parts.append(chunk)
            if (end := start + len(chunk)) - block_start >= size:
                yield check_values(np.concatenate(parts))
                parts, block_start = [], end
        if parts:
            yield check_values(np.concatenate(parts))

    def _checked_chunks(self, first: int) -> Iterator[tuple[int, np.ndarray]]:
        end = 0
        for start, chunk in self._chunks(first):
            if (end := start + len(chunk)) > first:
                yield start, chunk
        if self._is_cut_short(end):
            raise self.cut_short(end, self._stated)

    def _is_cut_short(self, held: int) -> bool:
        return self._stated - held > _HEADER_SLACK_SECONDS * self.rate

    def _chunks(self, first: int) -> Iterator[tuple[int, np.ndarray]]:
        """Consecutive samples, each run with its place, from `first` or before it to the end."""
        position, frames = self._frames_from(first)
        for seconds, chunk in self._converted(frames):
            gap = self._gap(seconds, position)
            sizes = (min(self.rate, gap - done) for done in range(0, gap, self.rate))
            for samples in chain(map(self._silence, sizes), [chunk]):
                yield position, samples
                position += len(samples)

    def _converted(self, frames: _Frames) -> Iterator[tuple[float | None, np.ndarray]]:
        """Each frame's time, and its samples at our rate and channels: joined files may differ."""
        for shape, run in groupby(frames, _shape):
            if shape is None:
                yield None, self._silence(round(sum(cast(Iterator[float], run)) * self.rate))
                continue
            resampler = av.AudioResampler("flt", self._layout, self.rate)
            for frame in chain(cast(Iterator[av.AudioFrame], run), [None]):
                for result in resampler.resample(frame):
                    yield result.time, result.to_ndarray().reshape(-1, self.channels)

    def _silence(self, count: int) -> np.ndarray:
        return np.zeros((count, self.channels), np.float32)

    def _gap(self, seconds: float | None, position: int) -> int:
        """The samples of a pause for which the file has no packets, before a frame at `seconds`."""
        if self._format not in _STORE_TIMES or seconds is None:
            return 0
        gap = self._position(seconds) - position
        if gap > _MAX_GAP_SECONDS * self.rate:
            raise AudioFault(f"is damaged: its timestamps jump by {gap / self.rate:,.0f} s")
        return gap if gap > TOLERANCE_SECONDS * self.rate else 0

    def _position(self, seconds: float) -> int:
        return round((seconds - self._origin) * self.rate)

    def _frames_from(self, first: int) -> tuple[int, _Frames]:
        """Frames that start at `first` or before it, and the sample at which they do."""
        unread, self._unread = self._unread, None
        seconds = first / self.rate - _LEAD_IN_SECONDS
        if seconds < _LEAD_IN_SECONDS or self._format not in _SEEK_EXACTLY:
            return 0, unread or self._from_start()
        with suppress(av.FFmpegError):
            target = int((self._origin + seconds) / self._stream.time_base)
            self._stream.container.seek(target, stream=self._stream)
            frames = self._decoded()
            # Times are off after a change of rate, which the first frame does not yet show.
            leading = list(islice((f for f in frames if isinstance(f, av.AudioFrame)), 2))
            time = (
                leading[0].time if leading and leading[-1].sample_rate == self._first_rate else None
            )
            if time is not None and (position := self._position(time)) < first:
                return position, chain(leading, frames)
        return 0, self._from_start()

    def _from_start(self) -> _Frames:
        if len(self._links) < 2:
            return self._opened(self._file)
        return chain.from_iterable(map(self._opened_link, self._links))

    def _opened_link(self, link: range) -> _Frames:
        self._file.seek(link.start)
        return self._opened(io.BytesIO(self._file.read(len(link))))

    def _opened(self, file: BinaryIO) -> _Frames:
        self.close()
        file.seek(0)
        try:
            container = av.open(file, "r", options=_OPTIONS, metadata_errors="ignore")
        except (av.FFmpegError, OSError) as error:
            file.seek(4)
            is_mp4 = file.read(4) == b"ftyp"
            cause = "it is an MP4 that was cut short or damaged" if is_mp4 else "unknown format"
            raise AudioFault(f"is not readable audio: {cause}") from error
        self._container = container
        if not container.streams.audio:
            raise AudioFault("is not readable audio: it has no audio track")
        self._stream: Any = container.streams.best("audio") or container.streams.audio[0]
        if self._stream.codec_context is None:
            raise AudioFault("is not readable audio: FFmpeg has no decoder for its codec")
        self._format = container.format.name.partition(",")[0]
        return self._decoded()

    def _decoded(self) -> _Frames:
        bad_seconds = 0.0
        try:
            for packet in self._container.demux(self._stream):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    seconds = float((packet.duration or 0) * self._stream.time_base)
                    if (bad_seconds := bad_seconds + seconds) > _MAX_BAD_SECONDS:
                        raise
                    yield seconds
                    continue
                bad_seconds = 0
                yield from frames
        except av.FFmpegError as error:
            raise AudioFault(f"is damaged or cut short ({error.strerror})") from error

    def _stated_seconds(self) -> float:
        """The track's length where the format stores it, else 0. FFmpeg guesses the others'."""
        stream = self._stream
        if self._format in _STATE_LENGTH:
            return float((stream.duration or 0) * stream.time_base)
        if self._format != "matroska":
            return 0
        if clock := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
            return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3]) - self._origin
        is_stored = len(self._container.streams) == 1 and not stream.bit_rate
        return (self._container.duration or 0) / av.time_base - self._origin if is_stored else 0


def _shape(frame: av.AudioFrame | float) -> tuple[str, str, int] | None:
    if isinstance(frame, av.AudioFrame):
        return frame.format.name, frame.layout.name, frame.sample_rate
    return None
