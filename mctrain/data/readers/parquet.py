"""Parquet files with a column of audio, as the Hugging Face Hub has them, or a column of paths."""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mctrain.data.packed_audio import Packed
from mctrain.data.readers.clips import Item
from mctrain.data.readers.columns import column_places
from mctrain.data.readers.entry import NEW_SHARD, Note
from mctrain.data.readers.paths import id_from_path, located
from mctrain.data.readers.records import Records
from mctrain.data.readers.tars import chosen_shards, shards_in
from mctrain.data.source import Source
from mctrain.errors import UserError

LAYOUT = "Parquet"
OPTIONS: tuple[str, ...] = ("part",)
_ROWS_AT_ONCE = 64
_LARGE_GROUP_BYTES = 2**26
_MARK_BYTES = 64


def recognizes(path: Path) -> bool:
    return bool(shards_in(path, ".parquet")) if path.is_dir() else path.suffix.lower() == ".parquet"


def files(source: Source) -> list[Path]:
    return chosen_shards(source, ".parquet")


def read(source: Source) -> Iterator[Item]:
    import pyarrow.parquet  # which takes a while

    records = Records(Path(source.path))
    for path in files(source):
        yield NEW_SHARD
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                yield from located(_items(path, file, records), path)
        except pyarrow.ArrowException as error:
            raise UserError(f"{path} is not a whole Parquet file: {error}") from error
    yield from records.notes()


def _items(path: Path, file: Any, records: Records) -> Iterator[Item]:
    names, (name, column) = file.schema_arrow.names, _audio_column(path, file)
    if "text" not in (places := column_places(names)) or not (name or "audio" in places):
        raise UserError(f"{path} needs the columns `audio` and `text`, but has {', '.join(names)}.")
    number, largest = 0, 0
    with path.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for group in range(file.num_row_groups):
            finder = _Finder(content, file.metadata.row_group(group).column(column))
            batches = file.iter_batches(_ROWS_AT_ONCE, [group], use_threads=False)
            for row, record in enumerate(row for batch in batches for row in batch.to_pylist()):
                number += 1
                place, cell = f"{path}, row {number}", record.get(name)
                audio, written = (
                    (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
                )
                if not name or (written and not audio):
                    yield records.clip(place, record)
                    continue
                if not (at := finder.place_of(audio or b"")):
                    at, largest = f"{group}:{row}:{column}", max(largest, finder.unpacked_bytes)
                del record[name]
                label = id_from_path(written) if written else f"{path.stem}-{number}"
                yield records.clip(place, record, label, Packed(path, at, audio or b""))
    if largest > _LARGE_GROUP_BYTES:
        yield Note(
            "large row groups",
            f"{path} is compressed in row groups of {largest / 1e6:,.0f} MB, and each cut costs "
            "one. Run `mctrain cache` before training, or write the file without compression.",
        )


def _audio_column(path: Path, file: Any) -> tuple[str, int]:
    """The name of the column that holds the audio itself, if any, and its leaf's number."""
    leaves = {}
    for number, leaf in enumerate(map(file.schema.column, range(len(file.schema)))):
        name, _, field = leaf.path.partition(".")
        if field.startswith("array.") and "audio" in column_places([name]):
            raise UserError(f"{path} holds {name} as arrays of samples. Store encoded files there.")
        is_binary = leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
        if is_binary and field in ("", "bytes"):
            leaves[name] = number
    named = [name for name in leaves if "audio" in column_places([name])]
    if len(chosen := named or list(leaves)) > 1:
        raise UserError(f"{path} has audio in the columns {' and '.join(chosen)}. Keep one.")
    return (chosen[0], leaves[chosen[0]]) if chosen else ("", 0)


class _Finder:
    """Finds values where an uncompressed column has them in the file, in their order."""

    def __init__(self, content: mmap.mmap, chunk: Any) -> None:
        self._content, self.unpacked_bytes = content, chunk.total_uncompressed_size
        self._first = self._next = chunk.dictionary_page_offset or chunk.data_page_offset
        self._end = self._first + chunk.total_compressed_size * (
            chunk.compression == "UNCOMPRESSED"
        )

    def place_of(self, value: bytes) -> str | None:
        mark = len(value).to_bytes(4, "little") + value[:_MARK_BYTES]
        for start in (self._next, self._first):  # a dictionary holds a repeated value once
            while (start := self._content.find(mark, start, self._end) + 4) >= 4:
                if self._content[start : start + len(value)] == value:
                    self._next = max(self._next, start + len(value))
                    return f"{start}+{len(value)}"
        return None
