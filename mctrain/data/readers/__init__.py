"""Readers turn each known layout of a corpus into lhotse cuts with one supervision each."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from mctrain.data.readers import (
    an4,
    audiofolder,
    commonvoice,
    fsdd,
    gigaspeech,
    json_lines,
    kaldi,
    librispeech,
    ljspeech,
    manifest,
    nemo,
    parquet,
    shar,
    sidecars,
    table,
    tars,
    tedlium,
)
from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.entry import Dropped, Fault, Note
from mctrain.data.readers.patterns import PatternReader
from mctrain.data.source import Source
from mctrain.errors import UserError
from mctrain.plugins import Registry

__all__ = ["Clip", "Dropped", "Fault", "Note", "Reader", "Source", "reader_for", "register_reader"]


class Reader(Protocol):
    """What a reader holds. It is a module, or any other object."""

    LAYOUT: str  # its name, for messages
    OPTIONS: tuple[str, ...]  # the fields of a source, beside its path, that it heeds

    def recognizes(self, path: Path) -> bool:
        """Whether this file or folder is in its layout."""

    def files(self, source: Source) -> Iterable[Path]:
        """All that `read` reads. The index is rebuilt when one of them or the audio changes."""

    def read(self, source: Source) -> Iterator[Item]:
        """A `Clip` for each utterance, with an absolute path. Else a `Dropped` or a `Fault`."""


# The first that recognises a path reads it. Plug-ins are asked before these.
_BUILT_IN: tuple[Reader, ...] = (
    an4,
    fsdd,
    gigaspeech,
    kaldi,
    commonvoice,
    audiofolder,
    ljspeech,
    tedlium,
    librispeech,
    shar,
    nemo,
    json_lines,
    manifest,
    table,
    parquet,
    tars,
    sidecars,
)


def _check_reader(name: str, reader: Reader) -> None:
    members = ("LAYOUT", "OPTIONS", "recognizes", "files", "read")
    if missing := [member for member in members if not hasattr(reader, member)]:
        raise UserError(f"the reader {name} lacks {', '.join(missing)}.")


_PLUG_INS = Registry[Reader]("mctrain.readers", _check_reader)


def register_reader(reader: Reader) -> None:
    """Add a layout, as an entry point in the group `mctrain.readers` does.

    Args:
        reader: A module or object with the members of `Reader`.
    """
    _PLUG_INS.register(getattr(reader, "LAYOUT", repr(reader)), reader)


def plug_in_versions() -> list[tuple[str, object]]:
    """Another of these may read a source otherwise."""
    return sorted((r.LAYOUT, getattr(r, "VERSION", 0)) for r in _PLUG_INS.all().values())


def reader_for(source: Source, preferred: Reader | None = None) -> Reader:
    """The reader of a source. `preferred` is asked first, if the source is a path alone."""
    path = Path(source.path)
    if matches := source.matches():
        each = {match: replace(source, path=str(match)) for match in matches}
        return PatternReader({m: reader_for(single, preferred) for m, single in each.items()})
    if not path.exists():
        raise UserError(f"{path} {'does not exist' if matches is None else 'matches no file'}.")
    readers = [*_PLUG_INS.all().values(), *_BUILT_IN]
    is_plain = not (source.part or source.origin or source.supervisions)
    if preferred and is_plain and preferred.recognizes(path):
        return preferred
    reader = next((reader for reader in readers if reader.recognizes(path)), None)
    if reader is None:
        layouts = ", ".join(reader.LAYOUT for reader in readers)
        hint = " If it holds a listing, give that file's path." if path.is_dir() else ""
        raise UserError(f"{path} is in none of the layouts that can be read: {layouts}.{hint}")
    for option, value in vars(source).items():
        if value and option not in ("path", *reader.OPTIONS):
            raise UserError(f"{path} is {reader.LAYOUT}, which has no `{option}`. Leave it out.")
    return reader
