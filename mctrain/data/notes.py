"""Tells the user how a source was read, once in a process however often it is opened."""

from collections.abc import Iterator
from contextlib import contextmanager

from mctrain.data.readers.entry import Note
from mctrain.terminal import say

_told: set[Note] = set()
_collectors: list[list[Note]] = []


def tell(note: Note) -> None:
    if _collectors and note.is_warning:
        _collectors[-1].append(note)
    elif note not in _told:
        say(f"{'Warning' if note.is_warning else 'Note'}: {note.message}")
    _told.add(note)


@contextmanager
def collected_warnings() -> Iterator[list[Note]]:
    """A list that gets the warnings, in place of the terminal."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()
