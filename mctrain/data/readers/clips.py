"""Layouts that list audio files with their texts, and leave the rest to the files' headers."""

import json
import subprocess
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path, PosixPath
from typing import NamedTuple

from mctrain.data.identity import content_key
from mctrain.data.packed_audio import PACKED, Packed
from mctrain.data.readers.entry import (
    Depends,
    Dropped,
    Entry,
    Fault,
    Manifest,
    NewShard,
    Note,
    Stretch,
    segment_entry,
)
from mctrain.data.soundfiles import TOLERANCE_SECONDS, AudioFault, open_audio

# Custom fields of a supervision.
UNOPENED = "unopened"  # where it is listed, and its audio's fault
ASSUMED_FORMAT = "assumed_format"  # its command was not run. Holds the channel to take, if any
_CHARACTERS_PER_SECOND = 12
_MAX_SECONDS = 1e6


class AnySuffix(PosixPath):
    """A missing file whose listing leaves its suffix open."""


class Command(NamedTuple):
    """A shell command that writes audio."""

    text: str
    seconds: float | None = None  # its length, which spares running it for the index


class Clip(NamedTuple):
    """An utterance as a listing gives it. Times are in seconds, and channels count from 0."""

    place: str  # where it is listed, for messages
    id: str
    audio: Path | Command | Packed
    text: str
    speaker: str | None = None
    start: float = 0
    end: float | None = None  # default: the audio's
    channel: int | None = None  # default: all of them, mixed down
    recording_id: str | None = None  # default: its own id
    unscored_words: frozenset[str] = frozenset()
    side: int | None = None  # of a call. As `channel`, but a mono file is taken to be that side
    max_overshoot: float = TOLERANCE_SECONDS  # an end so far past the audio's is trimmed
    is_whole: bool = False  # whether `end` is meant to be the audio's length


Indexed = Entry | Dropped | Fault | Note | NewShard
Item = Indexed | Clip | Depends


def entries(items: Iterable[Item], run_commands: bool) -> Iterator[Indexed | Depends]:
    """A clip whose audio cannot be opened is still an entry, which fails when it is loaded.

    So training skips and counts it like any other, and a test set does not shrink unseen.
    """
    describe = lru_cache(maxsize=1024)(describe_recording)
    content_of = lru_cache(maxsize=1024)(content_key)
    first_command: Manifest | None = None
    for clip in items:
        if not isinstance(clip, Clip):
            yield clip
            continue
        if fault := _fault_of(clip):
            yield Fault(f"{clip.place}: {fault}")
            continue
        audio, name = clip.audio, clip.recording_id or clip.id
        custom: Manifest | None = None
        content = None
        try:
            if isinstance(audio, Packed):
                audio = audio._replace(content=audio.read())
                recording, content = describe_recording(audio, name), content_key(audio.read())
            elif not isinstance(audio, Command):
                yield Depends(Path(audio))
                recording, content = describe(Path(audio), name), content_of(Path(audio))
            elif not run_commands:
                raise AudioFault("may not be run")
            elif audio.seconds and first_command:
                rate = first_command["sampling_rate"]
                recording = _recording(audio, name, 1, rate, round(audio.seconds * rate))
                side = clip.side if clip.channel is None else clip.channel
                custom, clip = {ASSUMED_FORMAT: [side]}, clip._replace(channel=None, side=side)
            else:
                recording = describe(audio, name)
                first_command = first_command or recording
            if clip.start and clip.start >= recording["duration"]:
                raise AudioFault(f"ends at {recording['duration']:.2f} s, before the cut starts")
        except AudioFault as fault:
            if not isinstance(audio, Command | Packed):
                yield Depends(Path(audio), is_bad=True, any_suffix=isinstance(audio, AnySuffix))
            guess = clip.end or clip.start + max(1, len(clip.text) / _CHARACTERS_PER_SECOND)
            recording = _recording(audio, name, 1, 16000, round(16000 * guess))
            custom, clip = {UNOPENED: [clip.place, str(fault)]}, clip._replace(channel=None)
        yield from _placed(clip, recording, custom, content)


def _fault_of(clip: Clip) -> str | None:
    if not 0 <= clip.start <= (clip.start if clip.end is None else clip.end) < _MAX_SECONDS:
        return f"it cannot start at {clip.start} s and end at {clip.end} s."
    if not isinstance(clip.audio, Packed) and "\0" in str(clip.audio):
        return "its path holds a NUL character. Is the file UTF-8 text?"
    return None


def _placed(
    clip: Clip, recording: Manifest, custom: object, content: str | None
) -> Iterator[Entry | Fault | Note]:
    """The entry of a clip's span and channel in its recording."""
    seconds, channels = recording["duration"], recording["channel_ids"]
    wanted = clip.channel if clip.channel is not None else clip.side
    if clip.channel is None and clip.side and len(channels) == 1:
        source = recording["sources"][0] | {"channels": [clip.side]}
        recording = recording | {"sources": [source], "channel_ids": [clip.side]}
    elif wanted is not None and wanted not in channels:
        yield Fault(
            f"{clip.place}: its audio has {len(channels)} channel(s), which count from 0, and so "
            f"no channel {wanted}."
        )
        return
    end = seconds if clip.end is None or 0 <= clip.end - seconds <= clip.max_overshoot else clip.end
    if clip.is_whole and seconds - end > TOLERANCE_SECONDS:
        message = f"{clip.place}: only the first {end:g} s of {seconds:.2f} s of audio are used."
        yield Note("longer audio", message)
    supervision = {
        "id": clip.id,
        "text": clip.text,
        "speaker": clip.speaker,
        "start": clip.start,
        "duration": max(0, round(end - clip.start, 8)),
        "channel": wanted if wanted is not None else channels if len(channels) > 1 else 0,
    }
    entry = segment_entry(recording, supervision | ({"custom": custom} if custom else {}))
    stretch = Stretch(content, clip.start, entry.seconds) if content else entry.stretch
    yield entry._replace(unscored_words=clip.unscored_words, stretch=stretch)


def describe_recording(audio: Path | Command | Packed, recording_id: str) -> Manifest:
    """A lhotse recording, with the audio's true length. Raises AudioFault."""
    content = command_output(audio.text) if isinstance(audio, Command) else audio
    with open_audio(content.read() if isinstance(content, Packed) else content) as file:
        return _recording(audio, recording_id, file.channels, file.rate, file.length())


def command_output(command: str) -> bytes:
    done = subprocess.run(
        command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if done.returncode or not done.stdout:
        said = done.stderr.decode(errors="replace").strip()[-200:]
        outcome = "failed" if done.stdout else "wrote no audio"
        raise AudioFault(
            f"comes from a command that {outcome}, with status {done.returncode}: {said}"
        )
    return done.stdout


def _recording(
    audio: Path | Command | Packed, name: str, channels: int, rate: int, samples: int
) -> Manifest:
    if isinstance(audio, Packed):
        kind, source = PACKED, audio.address
    else:
        kind, source = (
            ("command", audio.text) if isinstance(audio, Command) else ("file", str(audio))
        )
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
