"""Layouts that list audio files with their texts, and leave the rest to the files' headers."""

import io
import json
import os
import subprocess
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import soundfile

from mctrain.data.readers.entry import Dropped, Entry, Fault, Manifest, segment_entry
from mctrain.data.soundfiles import (
    AUDIO_SUFFIXES,
    TOLERANCE_SECONDS,
    AudioFault,
    declared_samples,
    open_audio,
)

UNOPENED = "unopened"  # a custom field of a supervision: where it is listed, and its audio's fault
_VOTERS = 1000
_CHARACTERS_PER_SECOND = 12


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
        if "\0" in str(clip.audio):
            yield Fault(f"{clip.place}: its path holds a NUL character. Is the file UTF-8 text?")
            continue
        supervision: Manifest = {"id": clip.id, "text": clip.text, "speaker": clip.speaker}
        try:
            if isinstance(clip.audio, Command) and not run_commands:
                raise AudioFault("may not be run")
            recording = describe(clip.audio, clip.recording_id or clip.id)
        except AudioFault as fault:
            guess = clip.end or clip.start + max(1, len(clip.text) / _CHARACTERS_PER_SECOND)
            recording = _recording(
                clip.audio, clip.recording_id or clip.id, 1, 16000, round(16000 * guess)
            )
            supervision["custom"] = {UNOPENED: [clip.place, str(fault)]}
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
        done = subprocess.run(audio.text, shell=True, capture_output=True, check=False)
        try:
            facts = soundfile.info(io.BytesIO(done.stdout))
        except soundfile.LibsndfileError as error:
            said = done.stderr.decode(errors="replace").strip()[-200:]
            raise AudioFault(
                f"comes from a command that wrote no audio, with status {done.returncode}: {said}"
            ) from error
        return _recording(audio, recording_id, facts.channels, facts.samplerate, facts.frames)
    with open_audio(audio) as file:
        return _recording(
            audio, recording_id, file.channels, file.samplerate, declared_samples(file, audio)
        )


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


def failed_command(cut: bytes) -> str | None:
    """The command of an entry that was indexed without its audio."""
    if f'"{UNOPENED}":['.encode() not in cut:
        return None
    [source] = json.loads(cut)["recording"]["sources"]
    return source["source"] if source["type"] == "command" else None


def writes_audio(command: str) -> bool:
    try:
        return bool(describe_recording(Command(command), ""))
    except AudioFault:
        return False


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


def located(items: Iterable[Item], listing: Path) -> Iterator[Item]:
    """Gives all relative paths one base: the nearest folder that holds most of the first few.

    So a missing file is missing, and is never stood in for by one of its name elsewhere.
    """
    items = iter(items)
    first = list(islice(items, _VOTERS))
    paths = {c.audio for c in first if isinstance(c, Clip) and isinstance(c.audio, Path)}
    base = max(
        base_folders(listing),
        key=lambda folder: sum(os.path.exists(_under(folder, p)) for p in paths),
    )
    for item in chain(first, items):
        if isinstance(item, Clip) and isinstance(item.audio, Path):
            item = item._replace(audio=_under(base, item.audio))
        yield item


def _under(folder: Path, written: Path) -> Path:
    path = folder / os.path.expanduser(written)
    is_from_windows = "\\" in str(written) and not os.path.exists(path)
    return folder / str(written).replace("\\", "/") if is_from_windows else path


def id_from_path(written: str, start: float = 0) -> str:
    """Its folders are kept, since speakers' files often have the same names."""
    stem = os.path.splitext(written.replace("\\", "/"))[0].removeprefix("./").lstrip("/")
    return f"{stem}-{1000 * start:08.0f}" if start else stem
