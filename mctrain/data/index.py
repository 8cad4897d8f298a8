"""The index of one source: a seekable copy of its cuts, and memory-mapped columns about them."""

import hashlib
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import msgspec
import numpy as np
from lhotse.cut import Cut

from mctrain.data.readers import Reader, reader_for
from mctrain.data.readers.clips import entries, failed_command, writes_audio
from mctrain.data.readers.cuts import parse_cut
from mctrain.data.readers.entry import Dropped, Entry
from mctrain.data.source import DataConfig, Source
from mctrain.data.synthetic.corpora import synthetic_manifest
from mctrain.errors import UserError
from mctrain.files import cached_folder, stamp
from mctrain.terminal import with_progress
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import Tokenizer

T = TypeVar("T")

_VERSION = 5  # raise it when readers, text rules or these files come to give something else
_CHUNK = 256  # cuts at a time: so few are freed before the garbage collector has to look at them
_DTYPES = {
    "ends": "<i8",  # where each cut's line ends in cuts.jsonl
    "seconds": "<f8",
    "has_features": "?",
    "id_hashes": "<u8",
    "tokens": "<i4",
    "unknowns": "<i4",
    "repeats": "<i4",
}
_MAX_FAULTS = 1000  # after which a source is taken to be something else altogether
_MAX_MENDINGS = 10
COPY_BITS = 0xFFFF
_PERTURBATIONS = re.compile(r"_(?:[stv]p[\d.]+|rvb)")  # speed, tempo, volume, reverberation
_COMMAND = re.compile(rb'"type"\s*:\s*"command"|"pipe:')


class TokenCounts(NamedTuple):
    """For each cut's text."""

    tokens: np.ndarray
    unknowns: np.ndarray
    repeats: np.ndarray  # tokens that equal the one before


class Index:
    def __init__(self, source: Source, folder: Path) -> None:
        self.source, self.folder = source, folder
        self._ends = _column(folder, "ends")
        self.seconds = _column(folder, "seconds")
        self.has_features = _column(folder, "has_features")
        self.id_hashes = _column(folder, "id_hashes")
        facts = json.loads((folder / "facts.json").read_bytes())
        self.unscored_words = frozenset(facts["unscored_words"])
        self.runs_commands: bool = facts["runs_commands"]
        self.dropped: Counter[str] = Counter(facts["dropped"])  # by its reader, for each reason
        self.faults: list[str] = facts["faults"]
        self._failed_commands: list[str] = facts["failed_commands"]

    @classmethod
    def open(cls, source: Source, config: DataConfig, reader: Reader | None = None) -> Self:
        """Index the source, unless the cache holds an index of it as it now is."""
        cache = Path(config.cache_dir).expanduser().absolute()
        source = Source(str(synthetic_manifest(source, cache))) if source.is_synthetic else source
        source = source.absolute()
        reader = reader_for(source, reader)
        try:
            stamps = sorted(map(stamp, reader.files(source)))
            settings = source.part, source.origin, config.allow_commands
            key: object = _VERSION, reader.LAYOUT, *settings, stamps
            fill = partial(_write_index, source, reader, config.allow_commands)
            index = cls(source, cached_folder(cache / "index", key, fill))
            # A command may have been mended by installing a program, which changes no stamp.
            for _ in range(_MAX_MENDINGS * config.allow_commands):
                if not any(map(writes_audio, index._failed_commands)):
                    break
                key = key, "mended"
                index = cls(source, cached_folder(cache / "index", key, fill))
        except OSError as error:
            raise UserError(f"cannot index {source}: {error}") from error
        if index.runs_commands and not config.allow_commands:
            raise UserError(
                f"{source} holds shell commands. If you trust it, let them run with "
                "data.allow_commands=true (in training) or --allow-commands."
            )
        if index.faults:
            raise BadLines(index.faults, index)
        return index

    def __len__(self) -> int:
        return len(self._ends)

    def cuts(self, rows: Iterable[int]) -> Iterator[Cut]:
        with (self.folder / "cuts.jsonl").open("rb", buffering=0) as file:
            for row in rows:
                start = file.seek(self._ends[row - 1] if row else 0)
                line = file.read(self._ends[row] - start)
                try:
                    yield parse_cut(line)
                except (AssertionError, KeyError, TypeError, ValueError) as error:
                    raise UserError(
                        f"{self.source}: lhotse cannot read the cut {line[:80]!r}: {error!r}"
                    ) from error

    def texts(self) -> Iterator[str]:
        with (self.folder / "texts.txt").open(encoding="utf-8", newline="\n") as file:
            yield from (line[:-1] for line in file)

    def token_counts(self, rules: TextRules, tokenizer: Tokenizer) -> TokenCounts:
        def count(folder: Path) -> None:
            texts = with_progress(self.texts(), f"Tokenizing {self.source}", len(self))
            for chunk in _chunks(map(rules, texts)):
                ids, tokens = tokenizer.encode_all(chunk)
                text = np.repeat(np.arange(len(chunk)), tokens)
                repeated = (ids[1:] == ids[:-1]) & (text[1:] == text[:-1])
                unknowns = np.bincount(text[ids == tokenizer.unknown], minlength=len(chunk))
                repeats = np.bincount(text[1:][repeated], minlength=len(chunk))
                _append(folder, tokens=tokens, unknowns=unknowns, repeats=repeats)

        folder = cached_folder(self.folder / "tokens", (rules, tokenizer.model), count)
        return TokenCounts(*(_column(folder, name) for name in TokenCounts._fields))


class BadLines(UserError):
    """`index` holds the source's other lines, if it has any."""

    def __init__(self, faults: list[str], index: Index | None = None) -> None:
        more = f"\nThere are {len(faults) - 1:,} more, which `mctrain check` lists."
        super().__init__(faults[0] + more if faults[1:] else faults[0])
        self.faults, self.index = faults, index


def id_hash(cut_id: str) -> int:
    """64 bits. Those of lhotse's perturbed copies of one cut differ only in `COPY_BITS`."""
    original = _PERTURBATIONS.sub("", cut_id).encode()
    digest = int.from_bytes(hashlib.blake2b(original, digest_size=8).digest())
    return digest & ~COPY_BITS | zlib.crc32(cut_id.encode()) & COPY_BITS


def _write_index(source: Source, reader: Reader, run_commands: bool, folder: Path) -> None:
    found = entries(reader.read(source), run_commands)
    unscored_words: set[str] = set()
    runs_commands = False
    dropped: Counter[str] = Counter()
    faults: list[str] = []
    failed_commands: list[str] = []

    def usable() -> Iterator[Entry]:
        for item in with_progress(found, f"Indexing {source}"):
            if isinstance(item, Entry):
                yield item
            elif isinstance(item, Dropped):
                dropped[item.reason] += 1
            elif len(faults) < _MAX_FAULTS:
                faults.append(item.message)
            else:
                return

    with (folder / "cuts.jsonl").open("wb") as cuts, (folder / "texts.txt").open("wb") as texts:
        for chunk in _chunks(usable()):
            lines, ids, transcripts, seconds, has_features, unscored = zip(*chunk, strict=True)
            ends = cuts.tell() + np.cumsum([len(line) + 1 for line in lines])
            hashes = list(map(id_hash, ids))
            _append(folder, ends=ends, seconds=seconds, has_features=has_features, id_hashes=hashes)
            cuts.write(b"\n".join([*lines, b""]))
            texts.write("".join(text.replace("\n", " ") + "\n" for text in transcripts).encode())
            unscored_words.update(*set(unscored))
            if runs_commands := runs_commands or any(map(_runs_command, lines)):
                failed_commands += filter(None, map(failed_command, lines))
        if faults and not cuts.tell():
            raise BadLines(faults)
        if not cuts.tell():
            raise UserError(
                f"{source} holds no utterance with a transcript. Is it empty, or its part or "
                "origin wrong?"
            )
    facts = {
        "unscored_words": sorted(unscored_words),
        "runs_commands": runs_commands,
        "dropped": dropped,
        "faults": faults,
        "failed_commands": failed_commands[:3],
    }
    (folder / "facts.json").write_text(json.dumps(facts))


def _runs_command(line: bytes) -> bool:
    if b"\\u00" in line:  # JSON can spell any letter as an escape
        line = msgspec.json.encode(msgspec.json.decode(line))
    return (b"command" in line or b"pipe:" in line) and bool(_COMMAND.search(line))


def _chunks(items: Iterable[T]) -> Iterator[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, _CHUNK)), [])


def _append(folder: Path, **columns: object) -> None:
    for name, values in columns.items():
        with (folder / name).open("ab") as file:
            file.write(np.asarray(values, _DTYPES[name]).tobytes())


def _column(folder: Path, name: str) -> np.ndarray:
    return np.asarray(np.memmap(folder / name, _DTYPES[name], mode="r"))
