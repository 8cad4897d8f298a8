"""Audio that lies inside another file: a tar's member, or a cell of a Parquet file."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from mctrain.data.soundfiles import AudioFault

PACKED = "packed"  # the type of a lhotse audio source that holds a `Packed.address`


class Packed(NamedTuple):
    file: Path
    place: str  # `OFFSET+SIZE` in bytes, or `ROW_GROUP:ROW:COLUMN`, each by its number
    content: bytes | None = None  # if the reader has it at hand

    @property
    def address(self) -> str:
        return f"{self.file}#{self.place}"

    @classmethod
    def at(cls, address: str) -> "Packed":
        file, _, place = address.rpartition("#")
        return cls(Path(file), place)

    def read(self) -> bytes:
        if self.content is not None:
            return self.content
        if ":" in self.place:
            group, row, column = map(int, self.place.split(":"))
            return (
                _column(self.file, self.file.stat().st_mtime_ns, group, column)[row].as_py() or b""
            )
        offset, size = map(int, self.place.split("+"))
        with self.file.open("rb", buffering=0) as file:
            if len(content := os.pread(file.fileno(), size, offset)) < size:
                raise AudioFault("is cut short")
        return content


@lru_cache(maxsize=1)
def _column(path: Path, changed_ns: int, group: int, column: int) -> Any:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        name = file.schema.column(column).path
        return file.read_row_group(group, [name], use_threads=False).flatten().column(0)
