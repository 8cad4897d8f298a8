"""What a reader yields, and the pieces from which readers make it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from mctrain.data.source import Source
from mctrain.errors import UserError, suggest
from mctrain.files import numbered_lines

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


NO_SPEECH = Dropped("tagged as no speech")


class Fault(NamedTuple):
    """A line that makes no sense. The source is then refused, but `check` lists them all."""

    message: str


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


def text_lines(path: Path) -> Iterator[tuple[str, str]]:
    """The lines of a text file that are not blank, each with its place for messages."""
    return ((f"{path}, line {number}", line) for number, line in numbered_lines(path))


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
