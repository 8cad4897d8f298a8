"""A Hugging Face audiofolder: audio that a `metadata.csv`, `.jsonl` or `.parquet` lists."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from mctrain.data.readers import json_lines, parquet, table
from mctrain.data.readers.clips import Item
from mctrain.data.readers.splits import folder_label, of_chosen_split
from mctrain.data.source import Source
from mctrain.errors import UserError

LAYOUT = "a Hugging Face audiofolder"
OPTIONS: tuple[str, ...] = ("part",)
_READERS = {".csv": table, ".jsonl": json_lines, ".parquet": parquet}


def recognizes(path: Path) -> bool:
    """A file of this name may also be LJSpeech's, or describe a corpus of another layout."""
    return any(
        table.has_header(file) if _reader(file) is table else _reader(file).recognizes(file)
        for file in _listings(path)
    )


def files(source: Source) -> list[Path]:
    listings = of_chosen_split(source, _listings(Path(source.path)), folder_label)
    if len({listing.parent for listing in listings}) < len(listings):
        raise UserError(f"{source.path} has several metadata files. Give the path of one.")
    return listings


def read(source: Source) -> Iterator[Item]:
    for listing in files(source):
        yield from _reader(listing).read(replace(source, path=str(listing), part=None))


def _reader(listing: Path) -> ModuleType:
    return _READERS[listing.suffix.lower()]


def _listings(folder: Path) -> list[Path]:
    for depth in ("", "*/", "data/*/"):
        if paths := [p for p in folder.glob(f"{depth}metadata.*") if p.suffix.lower() in _READERS]:
            return paths
    return []
