"""Opens audio with libsndfile where that is exact, and otherwise with FFmpeg."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import soundfile

from mctrain.data.soundfiles import headers
from mctrain.data.soundfiles.audio_file import TOLERANCE_SECONDS, AudioFault, AudioFile
from mctrain.data.soundfiles.libsndfile import LibsndfileAudio, SoundFile

_UNKNOWN_SAMPLES = 2**62


@contextmanager
def open_audio(
    source: Path | str | bytes, known_seconds: float | None = None
) -> Iterator[AudioFile]:
    """The format is told from the content, whatever the file's name says. Raises AudioFault.

    Args:
        source: A file, or its content.
        known_seconds: Its length, if a manifest gives it. A header that agrees is then believed
            without the look through the file that would slow each seek.
    """
    try:
        with ExitStack() as stack:
            file, size = _seekable(source, stack)
            if not size:
                raise AudioFault("is not readable audio: it is empty")
            yield _decoder(file, headers.Content(file, size), known_seconds, stack)
    except FileNotFoundError as error:
        raise AudioFault("does not exist") from error
    except OSError as error:
        raise AudioFault(f"cannot be read: {error.strerror}") from error


def _seekable(source: Path | str | bytes, stack: ExitStack) -> tuple[BinaryIO, int]:
    if not isinstance(source, bytes):
        file = stack.enter_context(io.FileIO(source))
        if not stat.S_ISFIFO((status := os.fstat(file.fileno())).st_mode):
            file.name = "audio"  # FFmpeg would take a suffix for evidence of the format
            return file, status.st_size
        source = file.readall()
    return io.BytesIO(source), len(source)


def _decoder(
    file: BinaryIO, content: headers.Content, known_seconds: float | None, stack: ExitStack
) -> AudioFile:
    def ffmpeg(**options: Any) -> AudioFile:
        from mctrain.data.soundfiles.ffmpeg import FfmpegAudio  # which takes a while to import

        return stack.enter_context(closing(FfmpegAudio(file, **options)))

    magic, mp3 = content.head[:4], None
    if headers.starts_as_mp3(content):
        if not ((mp3 := headers.mp3_header(content)) and mp3.covers_the_file):
            return ffmpeg(stated_seconds=mp3.seconds if mp3 else None)
    elif magic == b"RIFF" and content.head[8:12] == b"WAVE" and headers.wav_goes_on(content):
        return ffmpeg()
    else:
        headers.refuse_cut_or_joined(content)
    sound = _libsndfile(file, stack)
    is_known = (
        sound is not None
        and known_seconds is not None
        and abs(sound.frames / sound.samplerate - known_seconds) <= TOLERANCE_SECONDS
    )
    if magic == b"OggS" and not is_known and headers.ogg_has_several_streams(content):
        rate = sound.samplerate if sound else None  # FFmpeg gives all Opus at 48 kHz
        return ffmpeg(rate=rate, links=headers.ogg_links(content))
    if sound is None or sound.frames > _UNKNOWN_SAMPLES or not sound.can_seek():
        return ffmpeg()
    if not mp3 and sound.subtype.startswith("MPEG"):
        return ffmpeg()
    if not sound.frames and magic not in (b"RIFF", b"NIST"):  # as when written to a pipe
        return ffmpeg()
    return LibsndfileAudio(sound, content)


def _libsndfile(file: BinaryIO, stack: ExitStack) -> SoundFile | None:
    try:
        # Some versions close a descriptor that they fail to open, so libsndfile gets a copy.
        opened = SoundFile(file if isinstance(file, io.BytesIO) else os.dup(file.fileno()))
    except soundfile.LibsndfileError:
        return None
    return stack.enter_context(opened)
