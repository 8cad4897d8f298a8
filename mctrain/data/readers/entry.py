"""What a reader yields, and the pieces from which readers make it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import soundfile

from mctrain.data.source import Source
from mctrain.errors import UserError, suggest

AUDIO_SUFFIXES = (".wav", ".flac", ".sph")
Manifest = dict[str, Any]  # a lhotse object as JSON has it; these are far quicker to make


class Entry(NamedTuple):
    """A cut with one supervision, and what the index keeps beside it."""

    cut: bytes  # one line of JSON
    id: str
    text: str
    seconds: float
    has_features: bool = False  # stored ones, that the model can take
    unscored_words: frozenset[str] = frozenset()  # which its corpus leaves out of scoring


class Dropped(NamedTuple):
    """What a reader yields in place of an entry, so that nothing goes uncounted."""

    reason: str


def segment_entry(recording: Manifest, supervision: Manifest) -> Entry:
    """The part of a recording that a supervision covers."""
    channel = supervision.get("channel", 0)
    cut = {
        "id": supervision["id"],
        "start": supervision["start"],
        "duration": supervision["duration"],
        "channel": channel,
        "supervisions": [{**supervision, "start": 0, "recording_id": recording["id"]}],
        "recording": recording,
        "type": "MultiCut" if isinstance(channel, list) else "MonoCut",
    }
    text = supervision.get("text") or ""
    return Entry(msgspec.json.encode(cut), cut["id"], text, cut["duration"])


def file_entry(path: Path, text: str, speaker: str) -> Entry:
    """A whole audio file, with its name for an id."""
    recording = describe_recording(path, path.stem)
    span = {"start": 0, "duration": recording["duration"], "channel": all_channels(recording)}
    return segment_entry(recording, {"id": path.stem, "text": text, "speaker": speaker, **span})


def describe_recording(path: Path, recording_id: str) -> Manifest:
    try:
        with path.open("rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as audio:
            channels, rate, samples = list(range(audio.channels)), audio.samplerate, audio.frames
    except soundfile.LibsndfileError as error:
        raise UserError(f"{path} is not readable audio: {error.error_string}") from error
    return {
        "id": recording_id,
        "sources": [{"type": "file", "channels": channels, "source": str(path)}],
        "sampling_rate": rate,
        "num_samples": samples,
        "duration": samples / rate,
        "channel_ids": channels,
    }


def all_channels(recording: Manifest) -> int | list[int]:
    channels: list[int] = recording["channel_ids"]
    return channels if len(channels) > 1 else channels[0]


def find_audio(stem: Path, listed_at: str) -> Path:
    for suffix in AUDIO_SUFFIXES:
        if (path := stem.with_name(stem.name + suffix)).exists():
            return path
    raise UserError(f"{listed_at}: there is no {stem} ending in {' or '.join(AUDIO_SUFFIXES)}.")


def text_lines(path: Path) -> Iterator[tuple[str, str]]:
    """The lines of a text file that are not blank, each with its place for messages."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return ((f"{path}, line {n}", line.strip()) for n, line in enumerate(lines, 1) if line.strip())


def chosen_part(source: Source, parts: Sequence[str]) -> str:
    for part in parts:
        if part.lower() == (source.part or "").lower():
            return part
    if source.part:
        raise UserError(f"{source.path} has no part {source.part}. {suggest(source.part, parts)}")
    raise UserError(
        f"{source.path} has the parts {', '.join(parts)}. "
        f"Name one, as in {{path: {source.path}, part: {parts[0]}}}."
    )
