"""NeMo's JSON Lines: `audio_filepath` and `text`, and perhaps `offset` and `duration`."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from mctrain.data.readers.clips import Clip, Item, id_from_path, located, with_audio
from mctrain.data.readers.manifest import SUFFIXES, manifest_lines, parsed_lines
from mctrain.data.source import Source

LAYOUT = "a NeMo manifest"
OPTIONS: tuple[str, ...] = ()


class _Line(msgspec.Struct):
    audio_filepath: str
    text: str
    offset: float | None = None
    duration: float | None = None


def recognizes(path: Path) -> bool:
    if not (path.is_file() and path.name.lower().endswith(SUFFIXES)):
        return False
    with manifest_lines(path) as lines:
        first = next(lines, b"")
    return b'"audio_filepath"' in first and b'"supervisions"' not in first


def files(source: Source) -> set[Path]:
    return with_audio([Path(source.path)], read(source))


def read(source: Source) -> Iterator[Item]:
    def clip(text: bytes, place: str) -> list[Item]:
        line = msgspec.json.decode(text, type=_Line, strict=False)
        start, written = line.offset or 0, line.audio_filepath
        end = start + line.duration if line.duration else None
        name, recording = id_from_path(written, start), id_from_path(written)
        return [Clip(place, name, Path(written), line.text, None, start, end, None, recording)]

    return located(parsed_lines(Path(source.path), clip, "NeMo"), Path(source.path))
