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
from mctrain.data.readers.clips import Item
from mctrain.data.source import Source
from mctrain.errors import UserError


class Reader(Protocol):
    """What a reader's module holds."""

    LAYOUT: str  # for messages
    OPTIONS: tuple[str, ...]  # the fields of a source, beside its path, that it heeds

    def recognizes(self, path: Path) -> bool: ...

    def files(self, source: Source) -> Iterable[Path]:
        """All that `read` depends on. The index is rebuilt when one of them changes."""

    def read(self, source: Source) -> Iterator[Item]: ...


# The first that recognises a path reads it.
READERS: tuple[Reader, ...] = (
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


def reader_for(source: Source, preferred: Reader | None = None) -> Reader:
    path = Path(source.path)
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if preferred and not source.part and preferred.recognizes(path):
        return preferred
    reader = next((reader for reader in READERS if reader.recognizes(path)), None)
    if reader is None:
        layouts = ", ".join(reader.LAYOUT for reader in READERS)
        raise UserError(f"{path} is in none of the layouts that can be read: {layouts}.")
    for option, value in vars(source).items():
        if value and option not in ("path", *reader.OPTIONS):
            raise UserError(f"{path} is {reader.LAYOUT}, which has no `{option}`. Leave it out.")
    return reader
