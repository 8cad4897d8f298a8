"""LJSpeech: `metadata.csv`, with lines of `ID|TEXT|SPELT-OUT TEXT`, beside `wavs/`.

Other corpora borrow the layout, and put a speaker in one of the fields. They need a header.
"""

import csv
import os
import re
from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path

from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.columns import Columns, column_places
from mctrain.data.readers.entry import Fault, text_lines, unused_notes
from mctrain.data.readers.paths import find_audio
from mctrain.data.soundfiles import AUDIO_SUFFIXES
from mctrain.data.source import Source
from mctrain.errors import UserError

LAYOUT = "LJSpeech"
OPTIONS: tuple[str, ...] = ()
_VOTERS = 1000
_WORD = re.compile(r"[^\W\d_]+")
_Rows = Iterator[tuple[str, list[str]]]


def recognizes(path: Path) -> bool:
    listing = _listing(path)
    if not (listing.is_file() and (listing.parent / "wavs").is_dir()):
        return False
    _, cells = next(_rows(listing), ("", []))
    if len(cells) < 2:  # `read` says what a folder's listing lacks
        return path.is_dir()
    return not ("audio" in column_places(cells) or _names_a_file(cells[0]))


def files(source: Source) -> list[Path]:
    return [_listing(Path(source.path))]


def read(source: Source) -> Iterator[Item]:
    listing = _listing(Path(source.path))
    rows = _rows(listing)
    _, first = next(rows, ("", []))
    if not first:
        raise UserError(
            f"{listing} has no lines of `ID|TEXT`. If it is a table of audio paths and texts, give "
            "the path of the file and not of its folder."
        )
    if {"id", "text"} <= column_places(first).keys():
        yield from _by_header(listing, first, rows)
        return
    _refuse_other_fields(listing)
    for place, (name, *texts) in _rows(listing):
        if not name or not texts or any(texts[2:]):
            yield Fault(f"{place}: expected `ID|TEXT|SPELT-OUT TEXT`.")
        else:
            yield Clip(place, name, _audio(listing, name), "".join(texts[1:]) or texts[0])


def _by_header(listing: Path, headings: list[str], rows: _Rows) -> Iterator[Item]:
    matches = column_places(headings)
    columns = Columns(
        headings, {k: matches[k][0] for k in ("id", "text", "speaker") if k in matches}
    )
    if spans := [headings[matches[k][0]] for k in ("start", "end", "channel") if k in matches]:
        raise UserError(f"{listing} has the column {spans[0]}, and so needs one of audio paths.")
    unused = list(filter(None, (headings[place] for place in columns.unused)))
    yield from unused_notes(listing, "columns", unused)
    for place, cells in rows:
        name, text, speaker = (columns.cell(cells, key) for key in ("id", "text", "speaker"))
        if not name or len(cells) <= columns.places["text"] or any(cells[len(headings) :]):
            yield Fault(f"{place}: expected `{'|'.join(headings)}`.")
        else:
            yield Clip(place, name, _audio(listing, name), text, speaker or None)


def _refuse_other_fields(listing: Path) -> None:
    """A spelt-out text has most of the words of the written one. A speaker's name has not."""
    rows = [row for row in islice(_rows(listing), _VOTERS) if len(row[1]) > 2 and all(row[1][:3])]
    unlike = [(place, cells) for place, cells in rows if not _is_spelt_out(*cells[1:3])]
    if 2 * len(unlike) >= len(rows) > 0:
        place, cells = unlike[0]
        raise UserError(
            f"{place}: {cells[2]!r} is not {cells[1]!r} spelt out, as it would be in LJSpeech. Add "
            "a first line that names the fields, such as `id|text|speaker`."
        )


def _is_spelt_out(written: str, spelt: str) -> bool:
    words = _WORD.findall(written.lower())
    spelt_words = set(_WORD.findall(spelt.lower()))
    # A name such as `speaker_1` is never the spelling of a number.
    is_name = not words and bool(re.search(r"[\d_]", spelt)) and spelt != written
    return not is_name and 2 * sum(word in spelt_words for word in words) >= len(words)


def _rows(listing: Path) -> _Rows:
    """From the first line that has two fields. What is above it is a title."""
    rows = ((place, _cells(line)) for place, line in text_lines(listing))
    return (row for row in dropwhile(lambda row: _is_title(listing, row[1]), rows) if any(row[1]))


def _is_title(listing: Path, cells: list[str]) -> bool:
    return not any(cells[1:]) and not (cells[1:] and os.path.exists(_audio(listing, cells[0])))  # noqa: PTH110


def _cells(line: str) -> list[str]:
    """LJSpeech's own quotes are part of its texts. A spreadsheet's also enclose the id."""
    cells = next(csv.reader([line], delimiter="|")) if line.startswith('"') else line.split("|")
    return [cell.strip() for cell in cells]


def _names_a_file(cell: str) -> bool:
    return any(suffix in cell.lower() for suffix in AUDIO_SUFFIXES)


def _audio(listing: Path, name: str) -> Path:
    return find_audio(listing.parent / "wavs" / name)


def _listing(path: Path) -> Path:
    return path / "metadata.csv" if path.is_dir() else path
