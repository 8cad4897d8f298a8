"""Layouts that list audio files with their texts, and leave the rest to the files' headers."""

import io
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import soundfile

from mctrain.data.readers.entry import Dropped, Entry, Fault, Manifest, segment_entry
from mctrain.data.soundfiles import AUDIO_SUFFIXES, TOLERANCE_SECONDS, AudioFault, open_audio

LISTED_AT = "listed_at"  # a custom field of a supervision whose audio could not be opened
_CHARACTERS_PER_SECOND = 12
_CUT_SHORT = re.compile(r"data : (\d+) \(should be (\d+)\)")
_PLACEHOLDER_BYTES = 0x7FFF0000  # a WAV that was written to a pipe says this or more
_UNKNOWN_SAMPLES = 2**62


class Command(NamedTuple):
    """A shell command that writes audio."""

    text: str


class Clip(NamedTuple):
    place: str  # where it is listed
    id: str
    audio: Path | Command
    text: str
    speaker: str | None = None
    start: float = 0
    end: float | None = None  # default: the audio's
    channel: int | None = None  # default: all of them, mixed down
    recording_id: str | None = None  # default: its own id
    unscored_words: frozenset[str] = frozenset()


Item = Entry | Clip | Dropped | Fault


def entries(items: Iterable[Item], run_commands: bool) -> Iterator[Entry | Dropped | Fault]:
    """A clip whose audio cannot be opened is still an entry, which fails when it is loaded.

    So training skips and counts it like any other, and a test set does not shrink unseen.
    """
    describe = lru_cache(maxsize=1024)(describe_recording)
    for clip in items:
        if not isinstance(clip, Clip):
            yield clip
            continue
        if not (0 <= clip.start < 1e6 and (clip.end is None or clip.start <= clip.end < 1e6)):
            yield Fault(f"{clip.place}: it cannot start at {clip.start} s and end at {clip.end} s.")
            continue
        supervision: Manifest = {"id": clip.id, "text": clip.text, "speaker": clip.speaker}
        try:
            if isinstance(clip.audio, Command) and not run_commands:
                raise AudioFault("may not be run")
            recording = describe(clip.audio, clip.recording_id or clip.id)
        except AudioFault:
            guess = clip.end or clip.start + max(1, len(clip.text) / _CHARACTERS_PER_SECOND)
            recording = _recording(
                clip.audio, clip.recording_id or clip.id, 1, 16000, round(16000 * guess)
            )
            supervision["custom"] = {LISTED_AT: clip.place}
        end, channels = recording["duration"], recording["channel_ids"]
        if clip.end is not None and not end <= clip.end <= end + TOLERANCE_SECONDS:
            end = clip.end
        channel = 0 if len(channels) == 1 else channels if clip.channel is None else clip.channel
        span = {
            "start": clip.start,
            "duration": max(0, round(end - clip.start, 8)),
            "channel": channel,
        }
        yield segment_entry(recording, supervision | span)._replace(
            unscored_words=clip.unscored_words
        )


def describe_recording(audio: Path | Command, recording_id: str) -> Manifest:
    if isinstance(audio, Command):
        written = subprocess.run(audio.text, shell=True, capture_output=True, check=False).stdout
        try:
            facts = soundfile.info(io.BytesIO(written))
        except soundfile.LibsndfileError as error:
            raise AudioFault("writes no audio") from error
        return _recording(audio, recording_id, facts.channels, facts.samplerate, facts.frames)
    with open_audio(audio) as file:
        if (samples := file.frames) > _UNKNOWN_SAMPLES:
            raise AudioFault("does not say how long it is")
        # libsndfile would pass a truncated WAV off as a shorter one, whose text no longer fits.
        if (sizes := _CUT_SHORT.search(file.extra_info)) and int(sizes[1]) < _PLACEHOLDER_BYTES:
            samples = samples * int(sizes[1]) // max(int(sizes[2]), 1) or file.samplerate
        return _recording(audio, recording_id, file.channels, file.samplerate, samples)


def _recording(
    audio: Path | Command, name: str, channels: int, rate: int, samples: int
) -> Manifest:
    kind, source = ("command", audio.text) if isinstance(audio, Command) else ("file", str(audio))
    return {
        "id": name,
        "sources": [{"type": kind, "channels": list(range(channels)), "source": source}],
        "sampling_rate": rate,
        "num_samples": samples,
        "duration": samples / rate,
        "channel_ids": list(range(channels)),
    }


def with_audio(listings: Iterable[Path], items: Iterable[Item]) -> set[Path]:
    """All that the index of these clips depends on."""
    clips = (item for item in items if isinstance(item, Clip))
    return {*listings, *(clip.audio for clip in clips if isinstance(clip.audio, Path))}


def find_audio(stem: Path) -> Path:
    paths = [stem.with_name(stem.name + suffix) for suffix in AUDIO_SUFFIXES]
    return next(filter(os.path.exists, paths), paths[0])


def base_folders(listing: Path) -> list[Path]:
    """Where its relative paths may start: its own folder, one above it, or the current one."""
    return [*([listing] if listing.is_dir() else []), *listing.parents, Path.cwd()]


class Locator:
    """Finds the files that a listing names. The folder that had the last one is tried first."""

    def __init__(self, listing: Path) -> None:
        self._folders = base_folders(listing)

    def __call__(self, written: str) -> Path:
        name = os.path.expanduser(written)
        for spelling in dict.fromkeys([name, name.replace("\\", "/")]):
            for number, folder in enumerate(self._folders):
                if os.path.exists(path := folder / spelling):
                    self._folders.insert(0, self._folders.pop(number))
                    return path
        return self._folders[0] / name.replace("\0", "")


def id_from_path(written: str, start: float = 0) -> str:
    """Its folders are kept, since speakers' files often have the same names."""
    stem = os.path.splitext(written.replace("\\", "/"))[0].removeprefix("./").lstrip("/")
    return f"{stem}-{round(1000 * start):08}" if start else stem
