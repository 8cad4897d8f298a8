"""What a reader yields, and the pieces from which readers make it."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from mctrain.data.source import Source
from mctrain.errors import UserError, suggest
from mctrain.files import numbered_lines

Manifest = dict[str, Any]  # a lhotse object as JSON has it; these are far quicker to make


class FeatureSet(NamedTuple):
    """Stored features that were made together, as a lhotse manifest describes them."""

    type: str
    num_features: int
    frame_shift: float
    sampling_rate: int
    storage_path: str | None

    def in_any_archive(self) -> "FeatureSet":
        return self._replace(storage_path="*")


class Stretch(NamedTuple):
    """Where a cut's speech lies, before any change of speed."""

    audio: str  # the same for all cuts of one file
    start: float
    seconds: float


class Entry(NamedTuple):
    """A cut with one supervision, and what the index keeps beside it."""

    cut: bytes  # one line of JSON
    id: str
    text: str
    seconds: float
    features: FeatureSet | None = None
    unscored_words: frozenset[str] = frozenset()  # which its corpus leaves out of scoring
    stretch: Stretch | None = None  # default: one that no other cut shares


class Dropped(NamedTuple):
    """What a reader yields in place of an utterance that it leaves out, so that it is counted.

    Give `id` and `text` if it has a transcript that should be scored: in a test set, its words
    then count as deleted.
    """

    reason: str
    id: str = ""
    text: str = ""


NO_SPEECH = Dropped("tagged as no speech")
NO_TRANSCRIPT = Dropped("no transcript")
NO_AUDIO = Dropped("a transcript with no audio")


class Depends(NamedTuple):
    """A file that the index depends on, beside those that its reader lists."""

    path: Path | None  # None stands for the current folder
    is_bad: bool = False  # whether it is missing or unreadable
    any_suffix: bool = False  # whether a file of its name and another suffix might mend that


class NewShard(NamedTuple):
    """The entries that follow lie together in one file, and are best read in their order."""


NEW_SHARD = NewShard()


class Fault(NamedTuple):
    """A line that makes no sense. The source is then refused, but `check` lists them all."""

    message: str


class Note(NamedTuple):
    """What the user should know of how a source was read. Each command that opens it says so."""

    kind: str
    message: str
    is_warning: bool = True  # whether `check` lists it among the faults


def unused_notes(path: Path, kind: str, names: Collection[str]) -> Iterator[Note]:
    """The note, if there are any `names`, that these columns or fields of a listing go unused."""
    if names:
        message = f"{path}: these {kind} are not used: {', '.join(names)}."
        yield Note(f"unused {kind}", message, is_warning=False)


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
    stretch = stretch_in(recording, cut["start"], cut["duration"])
    return Entry(msgspec.json.encode(cut), cut["id"], text, cut["duration"], stretch=stretch)


def stretch_in(recording: Manifest | None, start: float, seconds: float) -> Stretch | None:
    """None unless the lhotse `recording` names its audio."""
    source = recording["sources"][0] if recording and recording["sources"] else {}
    if not recording or source.get("type") not in ("file", "url", "command"):
        return None
    for transform in recording.get("transforms") or ():
        if transform.get("name") in ("Speed", "Tempo"):
            factor = transform["kwargs"]["factor"]
            start, seconds = factor * start, factor * seconds
    return Stretch(str(source.get("source")), start, seconds)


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
