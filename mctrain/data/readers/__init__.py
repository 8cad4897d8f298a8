"""Readers turn each known layout of a corpus into lhotse cuts with one supervision each."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

from mctrain.data.readers import (
    an4,
    commonvoice,
    fsdd,
    gigaspeech,
    kaldi,
    librispeech,
    ljspeech,
    manifest,
    nemo,
    shar,
    table,
    tedlium,
)
from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.entry import Dropped, Fault, Note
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
        """All that `read` depends on. The index is rebuilt when one of them changes."""

    def read(self, source: Source) -> Iterator[Item]:
        """A `Clip` for each utterance, with an absolute path. Else a `Dropped` or a `Fault`."""


# The first that recognises a path reads it. Plug-ins are asked before these.
_BUILT_IN: tuple[Reader, ...] = (
    an4,
    fsdd,
    gigaspeech,
    kaldi,
    commonvoice,
    ljspeech,
    tedlium,
    librispeech,
    shar,
    nemo,
    manifest,
    table,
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


def reader_for(source: Source, preferred: Reader | None = None) -> Reader:
    """The reader of a source. `preferred` is asked first, if the source is a path alone."""
    path = Path(source.path)
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    readers = [*_PLUG_INS.all().values(), *_BUILT_IN]
    is_plain = not (source.part or source.origin or source.supervisions)
    if preferred and is_plain and preferred.recognizes(path):
        return preferred
    reader = next((reader for reader in readers if reader.recognizes(path)), None)
    if reader is None:
        layouts = ", ".join(reader.LAYOUT for reader in readers)
        raise UserError(f"{path} is in none of the layouts that can be read: {layouts}.")
    for option, value in vars(source).items():
        if value and option not in ("path", *reader.OPTIONS):
            raise UserError(f"{path} is {reader.LAYOUT}, which has no `{option}`. Leave it out.")
    return reader
