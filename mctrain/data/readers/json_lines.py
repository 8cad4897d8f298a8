"""JSON Lines of `audio` and `text`, or of a table's other columns. WeNet's lists are such."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from mctrain.data.readers import tars
from mctrain.data.readers.clips import Item
from mctrain.data.readers.columns import column_places
from mctrain.data.readers.manifest import SUFFIXES, manifest_lines, parsed_lines
from mctrain.data.readers.paths import base_folders, located
from mctrain.data.readers.records import Records
from mctrain.data.source import Source
from mctrain.errors import UserError
from mctrain.files import numbered_lines

LAYOUT = "JSON Lines of audio and text"
OPTIONS: tuple[str, ...] = ()
_WENET = "data.list"


def recognizes(path: Path) -> bool:
    path = _listing(path)
    if not (path.is_file() and path.name.lower().endswith((*SUFFIXES, ".ndjson", ".list"))):
        return False
    if not path.name.lower().endswith(SUFFIXES):  # which no other layout has
        return True
    with suppress(msgspec.DecodeError):
        fields = list(msgspec.json.decode(_first_line(path), type=dict))
        return "audio" in column_places(fields) and "supervisions" not in fields
    return False


def files(source: Source) -> list[Path]:
    path = _listing(Path(source.path))
    return [path, *_shards(path)]


def read(source: Source) -> Iterator[Item]:
    path, *shards = files(source)
    records = Records(path)

    def clip(line: bytes, place: str) -> list[Item]:
        return [records.clip(place, msgspec.json.decode(line, type=dict))]

    for shard in shards:
        yield from tars.shard_items(shard, records)
    if not shards:
        yield from located(parsed_lines(path, clip, "JSON Lines"), path)
    yield from records.notes()


def _listing(path: Path) -> Path:
    return path / _WENET if path.is_dir() else path


def _first_line(path: Path) -> bytes:
    with manifest_lines(path) as lines:
        return next(lines, b"")


def _lists_shards(line: bytes) -> bool:
    return line.lower().endswith(b".tar")


def _shards(listing: Path) -> Iterator[Path]:
    """WeNet's other kind of list has a tar on each line."""
    base = None
    for number, line in numbered_lines(listing) if _lists_shards(_first_line(listing)) else ():
        base = base or next((f for f in base_folders(listing) if (f / line).exists()), None)
        if not (base and (base / line).exists()):
            raise UserError(f"{listing}, line {number}: {line} does not exist.")
        yield base / line
