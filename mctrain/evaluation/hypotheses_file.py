"""Reads another system's hypotheses, and finds each utterance's among them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from mctrain.data.corpus import Corpus
from mctrain.data.readers.table import ROWS_ABOVE_HEADER, SEPARATORS, split_rows
from mctrain.data.readers.tags import strip_tags
from mctrain.errors import UserError
from mctrain.files import numbered_lines, read_text
from mctrain.terminal import say

# Without case, spaces or punctuation. An earlier name wins: `text` may well be the reference.
_ID_KEYS = ("id", "uttid", "utteranceid", "utt", "key", "audio", "audiofilepath", "path", "file")
_TEXT_KEYS = ("hypothesis", "hyp", "predtext", "prediction", "text", "transcript", "transcription")
_TRN_LINE = re.compile(r"(.*)\(([^()]+)\)")
_OUR_TRN_PREFIX = re.compile(r"^all-\d+-")
_FORMS = 'Give a line for each utterance: `ID TEXT`, `TEXT (ID)` or {"id": ..., "text": ...}.'

Key = tuple[str, int | None]  # an utterance's id, and its row unless the reader left it out


@dataclass(frozen=True)
class _Line:
    number: int
    id: str
    text: str
    corpus: str | None = None


def read_hypotheses(path: Path, corpora: Sequence[Corpus]) -> dict[str, dict[Key, str]]:
    """For each of `corpora` that the file at `path` covers, the text of each utterance.

    A corpus that it covers in part is refused, since a lost line would pass for a system's error.
    """
    lines = list(_lines(path))
    if not any(line.text.strip() for line in lines):
        raise UserError(f"{path} has no hypotheses. {_FORMS}")
    names, unused, matched = {corpus.name for corpus in corpora}, set(lines), {}
    for corpus in corpora:
        rows: dict[str, list[int | None]] = defaultdict(list)
        for item in corpus.left_out():
            rows[item.id].append(None)
        for row, utterance in zip(corpus.rows.tolist(), corpus.each(corpus.rows), strict=True):
            rows[utterance.cut.id].append(row)
        by_id = defaultdict(list)
        for line in lines:
            name = next((name for name in _names(line.id) if name in rows), None)
            if name and (line.corpus == corpus.name or line.corpus not in names):
                by_id[name].append(line)
                unused.discard(line)
        if by_id:
            matched[corpus.name] = _texts(path, corpus.name, rows, by_id)
    if not matched:
        [example] = corpora[0].utterances(corpora[0].rows[:1])
        raise UserError(
            f"{path} has none of the utterances that are scored. Line {lines[0].number} is for "
            f"{lines[0].id[:80]!r}, and their ids are like {example.cut.id!r}. {_FORMS}"
        )
    if uncovered := sorted(names - matched.keys()):
        say(f"{path} has no hypotheses for {', '.join(uncovered)}, so nothing is compared there")
    if unused:
        first = min(unused, key=lambda line: line.number)
        say(
            f"{path}: {len(unused):,} line(s) are for no utterance that is scored, such as line "
            f"{first.number}, for {first.id[:80]!r}"
        )
    return matched


def _texts(
    path: Path, corpus: str, rows: Mapping[str, list[int | None]], lines: Mapping[str, list[_Line]]
) -> dict[Key, str]:
    """An id that the corpus has twice needs two lines, in the corpus's order."""
    if missing := [name for name in rows if name not in lines and rows[name][-1] is not None]:
        raise UserError(
            f"{path} has no line for {len(missing):,} of the {len(rows):,} utterances of {corpus}, "
            f"such as {missing[0]}. Where the system gave no words, give the id with an empty text."
        )
    texts = {}
    for name, given in lines.items():
        if len(given) != len(rows[name]):
            numbers = " and ".join(str(line.number) for line in given[:2])
            raise UserError(
                f"{path} has {len(given):,} line(s) for {name} (line {numbers}), and {corpus} has "
                f"{len(rows[name]):,} utterance(s) of that id. {_FORMS}"
            )
        for row, line in zip(rows[name], given, strict=True):
            texts[name, row] = strip_tags(line.text)
    return texts


def _names(written: str) -> Iterator[str]:
    """An id as it is, or else the ids that it would have as the path of an audio file."""
    yield written
    parts = PurePosixPath(re.sub(r"\.\w{2,4}$", "", written.replace("\\", "/"))).parts
    yield from ("/".join(parts[start:]) for start in range(len(parts)))


def _lines(path: Path) -> Iterator[_Line]:
    """The form is that of the file's suffix, or else of what it holds."""
    lines, suffixes = list(numbered_lines(path)), set(map(str.lower, path.suffixes))
    if ".trn" in suffixes or all(_TRN_LINE.fullmatch(line) for _, line in lines):
        return (_trn_line(path, *line) for line in lines)
    if suffixes & {".json", ".jsonl"} or lines[0][1].startswith("{"):
        return (_json_line(path, *line) for line in lines)
    text = read_text(path)
    for separator in SEPARATORS:
        rows = split_rows(text, separator, path)
        for _, header in islice(rows, ROWS_ABOVE_HEADER):
            if keys := _id_and_text(header):
                return (_table_line(path, header, keys, *row) for row in rows)
    if ".csv" in suffixes:
        raise UserError(f"{path} needs a header row that names the columns `id` and `text`.")
    is_tabbed = all("\t" in line or " " not in line for _, line in lines)  # so ids may have spaces
    if is_tabbed and all(line.count("\t") > 1 for _, line in lines) and ".tsv" in suffixes:
        raise UserError(f"{path} has several columns. Name `id` and `text` in a header row.")
    fields = ((number, line.split("\t" if is_tabbed else None, 1)) for number, line in lines)
    return (_Line(number, name.strip(), "".join(text)) for number, (name, *text) in fields)


def _trn_line(path: Path, number: int, line: str) -> _Line:
    if not (match := _TRN_LINE.fullmatch(line)):
        raise UserError(f"{path}, line {number} does not end with an id in parentheses.")
    name, ours = _OUR_TRN_PREFIX.subn("", match[2].strip())
    return (
        _Line(number, unquote(name), unquote(match[1])) if ours else _Line(number, name, match[1])
    )


def _json_line(path: Path, number: int, line: str) -> _Line:
    try:
        record = json.loads(line)
    except ValueError as error:
        raise UserError(f"{path}, line {number} is not a whole JSON object. {_FORMS}") from error
    if not (isinstance(record, dict) and (keys := _id_and_text(list(record)))):
        raise UserError(f"{path}, line {number} needs an `id` and a `text`. {_FORMS}")
    name, text = (record[key] for key in keys)
    if not isinstance(text, str):
        raise UserError(f"{path}, line {number}: `{keys[1]}` must be text, but is {text!r:.80}.")
    return _Line(number, str(name).strip(), text, str(record.get("corpus")))


def _table_line(
    path: Path, header: list[str], keys: tuple[str, str], number: int, cells: list[str]
) -> _Line:
    if any(cells[len(header) :]):
        raise UserError(
            f"{path}, line {number} has more than {len(header)} cells. Put quotes around a text "
            "that holds the separator."
        )
    record = dict(zip(header, cells, strict=False))
    name, text = (record.get(key, "") for key in keys)
    return _Line(number, name, text, record.get("corpus"))


def _id_and_text(keys: Sequence[str]) -> tuple[str, str] | None:
    plain = {re.sub(r"[\W_]", "", key.lower()): key for key in keys}
    name, text = (
        next((plain[key] for key in known if key in plain), None)
        for known in (_ID_KEYS, _TEXT_KEYS)
    )
    return (name, text) if name and text else None
