"""Clips from records with named fields, which mean what the columns of a table do."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from mctrain.data.packed_audio import Packed
from mctrain.data.readers.clips import Clip
from mctrain.data.readers.columns import Columns, column_places
from mctrain.data.readers.entry import Fault, Note, unused_notes
from mctrain.data.readers.table import row_clip
from mctrain.data.soundfiles import TOLERANCE_SECONDS, AudioFault, open_audio

Record = Mapping[str, Any]
_places = lru_cache(maxsize=64)(lambda names: column_places(list(names)))


class Records:
    """Reads the records of the source at `path`, and remembers which fields were of no use."""

    def __init__(self, path: Path) -> None:
        self._path, self._unused = path, dict[str, None]()
        self._columns = lru_cache(maxsize=64)(self._columns_of)

    def clip(
        self, place: str, record: Record, name: str = "", audio: Packed | None = None
    ) -> Clip | Fault:
        """The clip of a record, whose audio is `audio` under this `name`, or else a path in it."""
        if audio:
            record = _without(record, "audio") | {"audio": f"{name}.packed"}
        if not (columns := self._columns(tuple(record))):
            return Fault(f"{place}: expected the fields `audio` and `text`.")
        values = list(record.values())
        if isinstance(path := values[columns.places["audio"]], dict):
            values[columns.places["audio"]] = path.get("path")
        for number in columns.places.values():
            if isinstance(values[number], list | dict | bytes):
                return Fault(f"{place}: its {columns.headings[number]} must be text or a number.")
        cells = [""] * len(values)
        for number in columns.places.values():
            cells[number] = "" if values[number] is None else str(values[number]).strip()
        if not columns.cell(cells, "audio"):
            return Fault(f"{place}: it has no audio path.")
        clip = row_clip(place, cells, columns)
        return _packed(clip, audio) if audio and isinstance(clip, Clip) else clip

    @staticmethod
    def has_text(record: Record) -> bool:
        return "text" in _places(tuple(record))

    @staticmethod
    def with_text(record: Record, text: str) -> dict[str, Any]:
        return _without(record, "text") | {"text": text}

    def notes(self) -> Iterator[Note]:
        return unused_notes(self._path, "fields", self._unused)

    def _columns_of(self, names: tuple[str, ...]) -> Columns | None:
        if columns := Columns.of_header(list(names), self._path):
            self._unused.update((names[number], None) for number in columns.unused)
        return columns


def _without(record: Record, key: str) -> dict[str, Any]:
    places = _places(tuple(record)).get(key, ())
    return {name: value for n, (name, value) in enumerate(record.items()) if n not in places}


def _packed(clip: Clip, audio: Packed) -> Clip:
    """Sets such as MLS and AMI store a clip with the times that it had in its original."""
    clip = clip._replace(audio=audio)
    if clip.start and clip.end:
        try:
            with open_audio(audio.read()) as file:
                seconds = file.length() / file.rate
        except AudioFault:
            return clip
        if abs(clip.end - clip.start - seconds) <= TOLERANCE_SECONDS:
            return clip._replace(start=0, end=None)
    return clip
