"""A CSV or TSV of audio paths and texts, as a spreadsheet or a script saves it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.columns import Columns, column_places
from mctrain.data.readers.entry import Fault, unused_notes
from mctrain.data.readers.paths import id_from_path, located
from mctrain.data.soundfiles import AUDIO_SUFFIXES
from mctrain.data.source import Source
from mctrain.errors import UserError
from mctrain.files import numbered_lines, read_text

LAYOUT = "a CSV or TSV table"
OPTIONS: tuple[str, ...] = ()
SEPARATORS = "\t,;|"
ROWS_ABOVE_HEADER = 20
_FILE_NAME = re.compile(rf"\w(?:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.IGNORECASE)
Rows = Iterator[tuple[int, list[str]]]


def recognizes(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt")


def files(source: Source) -> list[Path]:
    return [Path(source.path)]


def read(source: Source) -> Iterator[Item]:
    return located(clips(Path(source.path)), Path(source.path))


def clips(path: Path, known_unused: Collection[str] = ()) -> Iterator[Item]:
    """A table's rows, with their paths as written. Unused columns are named, unless known."""
    columns, rows = _open(path)
    filled: set[int] = set()
    for number, cells in rows:
        place, width = f"{path}, line {number}", len(columns.headings)
        filled.update(n for n in columns.unused if n < len(cells) and cells[n])
        if any(cells[width:]):
            yield Fault(
                f"{place}: it has more than {width} cells. Put quotes around a text that holds the "
                "separator."
            )
        elif len(cells) <= columns.places["text"] or not columns.cell(cells, "audio"):
            yield Fault(f"{place}: expected an audio path and a text.")
        elif any(_FILE_NAME.search(cell.partition("\n")[2]) for cell in cells if "\n" in cell):
            yield Fault(f"{place}: a quote is not closed.")
        elif cells != columns.headings:  # which joined tables repeat
            yield row_clip(place, cells, columns)
    names = (columns.headings[n] or f"column {n + 1}" for n in sorted(filled))
    unused = [name for name in names if name.lower() not in known_unused]
    yield from unused_notes(path, "columns", unused)


def row_clip(place: str, cells: list[str], columns: Columns) -> Clip | Fault:
    try:
        (start, end), channel = columns.span(cells), columns.channel(cells)
    except ValueError as error:
        return Fault(f"{place}: {error}")
    written, text = columns.cell(cells, "audio"), columns.cell(cells, "text")
    name = columns.cell(cells, "id") or id_from_path(written, start, channel)
    speaker, recording = columns.cell(cells, "speaker") or None, id_from_path(written)
    return Clip(place, name, Path(written), text, speaker, start, end, channel, recording)


def has_header(path: Path) -> bool:
    """Whether one of its first lines names a column of audio paths and one of texts."""
    lines = [line for _, line in islice(numbered_lines(path), ROWS_ABOVE_HEADER)]
    rows = (line.split(separator) for line in lines for separator in SEPARATORS)
    return any({"audio", "text"} <= column_places(row).keys() for row in rows)


def _open(path: Path) -> tuple[Columns, Rows]:
    """The separator is the one under which a row is a header, or else a path and a text."""
    text = read_text(path)
    for separator in SEPARATORS:
        rows = split_rows(text, separator, path)
        for _, cells in islice(rows, ROWS_ABOVE_HEADER):
            if columns := Columns.of_header(cells, path):
                return columns, rows
    for separator in SEPARATORS:
        _, cells = next(split_rows(text, separator, path), (0, []))
        if len(cells) == 2 and cells[0].lower().endswith(AUDIO_SUFFIXES):
            return Columns(["audio", "text"], {"audio": 0, "text": 1}), split_rows(
                text, separator, path
            )
    raise UserError(f"{path} needs a header row that names the columns `audio` and `text`.")


def split_rows(text: str, separator: str, path: Path) -> Rows:
    """Scripts seldom quote a TSV, so there a quote counts only around a whole cell."""
    quoting: Any = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, quoting=quoting, skipinitialspace=True
    )
    try:
        for cells in reader:
            cells = [
                _unquoted(cell.strip()) if separator == "\t" else cell.strip() for cell in cells
            ]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(
            f"{path}, line {reader.line_num}: {error}. Is a quote not closed?"
        ) from error


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*+"', cell) else cell
