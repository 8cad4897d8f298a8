"""Writes the files of a source's index, from what its reader yields."""

import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from mctrain.data.identity import KEYS, id_hash, text_hash
from mctrain.data.readers.clips import Indexed, failed_command
from mctrain.data.readers.cuts import supervision_ids
from mctrain.data.readers.entry import NO_SPEECH, Dropped, Entry, FeatureSet, NewShard, Note
from mctrain.data.readers.tags import find_tags, is_no_speech, strip_tags, without_tags

T = TypeVar("T")

CUTS, TEXTS, LEFT_OUT, FACTS = "cuts.jsonl", "texts.txt", "left_out.json", "facts.json"
_CHUNK = 256  # cuts at a time: so few are freed before the garbage collector has to look at them
_DTYPES: dict[str, np.dtype | str] = {
    "ends": "<i8",  # where each cut's line ends in cuts.jsonl
    "seconds": "<f8",
    "feature_sets": "<i2",  # each cut's place in Facts.feature_sets, or -1
    "keys": KEYS,
    "tokens": "<i4",
    "unknowns": "<i4",
    "repeats": "<i4",
}
_MAX_FAULTS = 1000  # after which a source is taken to be something else altogether
_MAX_NOTES = 5  # of one kind
_MAX_FEATURE_SETS = 5000  # further archives are taken together
_MAX_FAILED_COMMANDS = 3
_COMMAND = re.compile(rb'"type"\s*:\s*"command"|"pipe:')


@dataclass
class Facts:
    """What is known of a source as a whole."""

    unscored_words: set[str] = field(default_factory=set)
    listed: str = ""  # a digest of the names of its reader's files
    runs_commands: bool = False
    ran_commands: bool = False  # whether it was allowed to
    shard_starts: list[int] = field(default_factory=list)  # the first row of each, if it has shards
    dropped: dict[str, int] = field(default_factory=Counter)  # by its reader, for each reason
    tags: dict[str, int] = field(default_factory=Counter)  # that were taken out of its texts
    faults: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    failed_commands: list[str] = field(default_factory=list)
    feature_sets: list[FeatureSet] = field(default_factory=list)
    foreign_features: list[int] = field(default_factory=list)  # the sets that differ from ours


def write_index(items: Iterable[Indexed], folder: Path) -> Facts:
    """Write all but the facts, which are returned."""
    facts, left_out, numbers = Facts(), dict[str, Dropped](), dict[FeatureSet, int]()

    def number_of(features: FeatureSet | None) -> int:
        if features and features not in numbers and len(numbers) >= _MAX_FEATURE_SETS:
            features = features.in_any_archive()
        return numbers.setdefault(features, len(numbers)) if features else -1

    with (folder / CUTS).open("wb") as cuts, (folder / TEXTS).open("wb") as texts:
        for chunk in chunks(_entries(items, facts, left_out)):
            lines, _, transcripts, seconds, features, unscored, _ = zip(*chunk, strict=True)
            ends = cuts.tell() + np.cumsum([len(line) + 1 for line in lines])
            keys, sets = list(map(_keys, chunk)), list(map(number_of, features))
            append_columns(folder, ends=ends, seconds=seconds, feature_sets=sets, keys=keys)
            cuts.write(b"\n".join([*lines, b""]))
            texts.write("".join(text.replace("\n", " ") + "\n" for text in transcripts).encode())
            facts.unscored_words.update(*set(unscored))
            facts.runs_commands = facts.runs_commands or any(map(_runs_command, lines))
            if facts.runs_commands and len(facts.failed_commands) < _MAX_FAILED_COMMANDS:
                facts.failed_commands += filter(None, map(failed_command, lines))
    del facts.failed_commands[_MAX_FAILED_COMMANDS:]
    facts.feature_sets = list(numbers)
    _write_left_out(left_out, facts, folder)
    return facts


def _keys(entry: Entry) -> tuple[int, int, int, int, int]:
    audio, start, seconds = entry.stretch or (entry.id, 0, entry.seconds)
    span = (min(max(0, round(1000 * time)), 2**31) for time in (start, seconds))
    return (
        id_hash(entry.id),
        text_hash(audio),
        next(span),
        next(span),
        zlib.crc32(entry.text.encode()),
    )


def _entries(
    items: Iterable[Indexed], facts: Facts, left_out: dict[str, Dropped]
) -> Iterator[Entry]:
    """The entries, without their tags. All else goes to `facts` and `left_out`."""
    notes: Counter[str] = Counter()
    rows = 0
    for item in items:
        if isinstance(item, Entry):
            if not (tags := find_tags(item.text)):
                rows += 1
                yield item
            elif is_no_speech(item.text):
                facts.dropped[NO_SPEECH.reason] += 1
            else:
                for tag in tags:
                    facts.tags[tag] += 1
                rows += 1
                yield without_tags(item)
        elif isinstance(item, NewShard):
            facts.shard_starts.append(rows)
        elif isinstance(item, Dropped):
            if item.id and (text := strip_tags(item.text).strip()):
                left_out[item.id] = item._replace(text=text)
            else:
                facts.dropped[item.reason] += 1
        elif isinstance(item, Note):
            notes[item.kind] += 1
            if notes[item.kind] <= _MAX_NOTES:
                facts.notes.append(item)
        elif len(facts.faults) < _MAX_FAULTS:
            facts.faults.append(item.message)
        else:
            break
    for kind, count in notes.items():
        if count > _MAX_NOTES:
            facts.notes.append(Note(kind, f"{count - _MAX_NOTES:,} more lines have {kind}."))


def _write_left_out(left_out: dict[str, Dropped], facts: Facts, folder: Path) -> None:
    """A supervision that runs outside one window is not lost if another window holds it."""
    if left_out:
        with (folder / CUTS).open("rb") as cuts:
            for name in (name for line in cuts for name in supervision_ids(line)):
                left_out.pop(name, None)
    for item in left_out.values():
        facts.dropped[item.reason] += 1
    (folder / LEFT_OUT).write_text(json.dumps(list(left_out.values())))


def _runs_command(line: bytes) -> bool:
    if b"\\u00" in line:  # JSON can spell any letter as an escape
        line = msgspec.json.encode(msgspec.json.decode(line))
    return (b"command" in line or b"pipe:" in line) and bool(_COMMAND.search(line))


def chunks(items: Iterable[T]) -> Iterator[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, _CHUNK)), [])


def append_columns(folder: Path, **columns: object) -> None:
    for name, values in columns.items():
        with (folder / name).open("ab") as file:
            file.write(np.asarray(values, _DTYPES[name]).tobytes())


def read_column(folder: Path, name: str) -> np.ndarray:
    return np.asarray(np.memmap(folder / name, _DTYPES[name], mode="r"))
