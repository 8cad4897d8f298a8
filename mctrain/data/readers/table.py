"""A CSV or TSV of audio paths and texts, as a spreadsheet or a script saves it."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from mctrain.data.readers.clips import Clip, Item, id_from_path, located, with_audio
from mctrain.data.readers.entry import Fault
from mctrain.data.soundfiles import AUDIO_SUFFIXES
from mctrain.data.source import Source
from mctrain.errors import UserError
from mctrain.files import read_text

LAYOUT = "a CSV or TSV table"
OPTIONS: tuple[str, ...] = ()
_SEPARATORS = "\t,;|"
_ROWS_ABOVE_HEADER = 20
# Without case, spaces or punctuation. Where a table has several, those on an earlier line win.
_HEADINGS = {
    "audio": (
        "audio audiopath audiofile audiofilepath audiofilename wav wavpath wavfile wavfilename",
        "path filepath file filename",
    ),
    "text": ("text transcript transcription sentence",),
    "id": ("id", "uttid utteranceid"),
    "speaker": ("speaker speakerid", "clientid"),
    "start": ("start starttime begin offset",),
    "end": ("end endtime stop",),
    "duration": ("duration",),
}
Rows = Iterator[tuple[int, list[str]]]


def recognizes(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt")


def files(source: Source) -> set[Path]:
    return with_audio([Path(source.path)], read(source))


def read(source: Source) -> Iterator[Item]:
    return located(_clips(source), Path(source.path))


def _clips(source: Source) -> Iterator[Item]:
    path = Path(source.path)
    for row in records(path):
        if isinstance(row, Fault):
            yield row
            continue
        place, written = row["place"], row["audio"]
        try:
            start, end = _seconds(row, "start"), _seconds(row, "end")
            if start is not None and end is None and (duration := _seconds(row, "duration")):
                end = start + duration
        except ValueError:
            yield Fault(f"{place}: start and end must be in seconds.")
            continue
        name, speaker = row.get("id") or id_from_path(written, start or 0), row.get("speaker")
        clip = Clip(place, name, Path(written), row["text"], speaker, start or 0, end)
        yield clip._replace(recording_id=id_from_path(written))


def _seconds(row: dict[str, str], key: str) -> float | None:
    return float(row[key].replace(",", ".")) if row.get(key) else None


def records(path: Path) -> Iterator[dict[str, str] | Fault]:
    """Each row's `place`, and its cells under the keys of `_HEADINGS`."""
    columns, width, rows = _open(path)
    for number, cells in rows:
        place = f"{path}, line {number}"
        record = {key: cells[n] if n < len(cells) else "" for key, n in columns.items()}
        if any(cells[width:]):
            yield Fault(
                f"{place}: it has more than {width} cells. Put quotes around a text that holds the "
                "separator."
            )
        elif len(cells) <= columns["text"] or not record["audio"]:
            yield Fault(f"{place}: expected an audio path and a text.")
        elif any(_has_swallowed_rows(cell) for cell in cells if "\n" in cell):
            yield Fault(f"{place}: a quote is not closed.")
        else:
            yield record | {"place": place}


def _open(path: Path) -> tuple[dict[str, int], int, Rows]:
    """The separator is the one under which a row is a header, or else a path and a text."""
    text = read_text(path)
    for separator in _SEPARATORS:
        rows = _rows(text, separator, path)
        for _, cells in islice(rows, _ROWS_ABOVE_HEADER):
            if {"audio", "text"} <= (columns := _columns(cells)).keys():
                _refuse_doubts(cells, columns, path)
                return columns, len(cells), rows
    for separator in _SEPARATORS:
        _, cells = next(_rows(text, separator, path), (0, []))
        if len(cells) == 2 and cells[0].lower().endswith(AUDIO_SUFFIXES):
            return {"audio": 0, "text": 1}, 2, _rows(text, separator, path)
    raise UserError(f"{path} needs a header row that names the columns `audio` and `text`.")


def _rows(text: str, separator: str, path: Path) -> Rows:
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


def _has_swallowed_rows(cell: str) -> bool:
    return any(suffix in cell.lower().partition("\n")[2] for suffix in AUDIO_SUFFIXES)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+(?:s|secs?|seconds)\W*$|[\W_]", "", heading.lower())


def _columns(cells: list[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for key, ranks in _HEADINGS.items():
        for names in ranks:
            for number, cell in enumerate(cells):
                if _plain(cell) in names.split():
                    columns.setdefault(key, number)
    return columns


def _refuse_doubts(cells: list[str], columns: dict[str, int], path: Path) -> None:
    if "start" in columns and not columns.keys() & {"end", "duration"}:
        raise UserError(f"{path} has a column of starts, and so needs one named end or duration.")
    for key in ("audio", "text"):
        names = next(n.split() for n in _HEADINGS[key] if _plain(cells[columns[key]]) in n.split())
        if len(twins := [cell for cell in cells if _plain(cell) in names]) > 1:
            raise UserError(f"{path} has the columns {' and '.join(twins)}. Rename all but one.")
