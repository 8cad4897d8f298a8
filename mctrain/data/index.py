"""The index of one source: a seekable copy of its cuts, and memory-mapped columns about them."""

import json
import os
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache as cached
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from lhotse import fastcopy
from lhotse.cut import Cut

from mctrain.data.audio import Utterance, likeliest_root
from mctrain.data.index_cache import current_entry, hold
from mctrain.data.index_inputs import InputRecorder, are_unchanged
from mctrain.data.index_writer import (
    CUTS,
    FACTS,
    LEFT_OUT,
    TEXTS,
    Facts,
    append_columns,
    chunks,
    read_column,
    write_index,
)
from mctrain.data.notes import tell
from mctrain.data.readers import Reader, plug_in_versions, reader_for
from mctrain.data.readers.clips import Indexed, entries, writes_audio
from mctrain.data.readers.cuts import cut_id, feature_set, parse_cut
from mctrain.data.readers.entry import Dropped, Note
from mctrain.data.source import DataConfig, Source
from mctrain.data.stored_features import frontend_for, judge
from mctrain.data.synthetic.corpora import synthetic_manifest
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.files import cached_folder
from mctrain.terminal import with_progress
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import Tokenizer

_PROBED_CUTS = 3  # of each archive of features


class TokenCounts(NamedTuple):
    """For each cut's text."""

    tokens: np.ndarray
    unknowns: np.ndarray
    repeats: np.ndarray  # tokens that equal the one before


class Index:
    def __init__(self, source: Source, folder: Path, facts: Facts | None = None) -> None:
        self.source, self.folder = source, folder
        self._descriptor = hold(folder)
        weakref.finalize(self, os.close, self._descriptor)
        self._ends = read_column(folder, "ends")
        self.seconds = read_column(folder, "seconds")
        self.keys = read_column(folder, "keys")
        self._feature_sets = read_column(folder, "feature_sets")
        facts = self._facts = facts or msgspec.json.decode(
            (folder / FACTS).read_bytes(), type=Facts
        )
        self.unscored_words = frozenset(facts.unscored_words)
        self.runs_commands, self.faults = facts.runs_commands, facts.faults
        self.shard_starts = facts.shard_starts
        self.dropped = Counter(facts.dropped)  # by its reader, for each reason
        self.tags = Counter(facts.tags)  # that were taken out of its texts
        self._is_foreign = dict.fromkeys(facts.feature_sets, False)
        self._is_foreign |= {facts.feature_sets[number]: True for number in facts.foreign_features}

    @classmethod
    def open(
        cls,
        source: Source,
        config: DataConfig,
        reader: Reader | None = None,
        is_thorough: bool = False,
    ) -> "Index":
        """Index the source, unless the cache holds an index of it as it now is.

        Args:
            source: What to index.
            config: Where the cache is, and whether commands may run.
            reader: One to ask before the usual ones.
            is_thorough: Whether every audio file is looked at for a change, even of a million.
        """
        cache = Path(config.cache_dir).expanduser().absolute()
        source = Source(str(synthetic_manifest(source, cache))) if source.is_synthetic else source
        source = source.absolute()
        its_reader = cached(partial(reader_for, source, reader))

        def open_if_current(entry: Path) -> Index | None:
            facts = msgspec.json.decode((entry / FACTS).read_bytes(), type=Facts)
            # A command may have been mended by installing a program, which changes no file of ours.
            is_mended = config.allow_commands and (
                (facts.runs_commands and not facts.ran_commands)
                or any(map(writes_audio, facts.failed_commands))
            )
            if is_mended or not are_unchanged(
                entry, lambda: its_reader().files(source), is_thorough
            ):
                return None
            return cls(source, entry, facts)

        def build(folder: Path) -> None:
            _build(source, its_reader(), config.allow_commands, folder)

        try:
            if not source.exists:
                its_reader()  # which says so
            key = source, reader and reader.LAYOUT, plug_in_versions()
            opened = current_entry(cache, key, open_if_current, build)
            index = cls(source, opened) if isinstance(opened, Path) else opened
        except OSError as error:
            raise UserError(f"cannot index {source}: {error}") from error
        if index.runs_commands and not config.allow_commands:
            raise UserError(
                f"{source} holds shell commands. If you trust it, let them run with "
                "data.allow_commands=true (in training) or --allow-commands."
            )
        for note in index._facts.notes:
            tell(note)
        if index.faults:
            raise BadLines(index.faults, index)
        return index

    def __reduce__(self) -> tuple[type, tuple[Source, Path]]:
        """Another process maps the columns for itself."""
        return type(self), (self.source, self.folder)

    @property
    def identity(self) -> object:
        """Equal for two sources that name the same part of the same files."""
        return self._facts.listed, self.source.part, self.source.origin

    def __len__(self) -> int:
        return len(self._ends)

    def cuts(self, rows: Iterable[int]) -> Iterator[Cut]:
        for row in rows:
            start = int(self._ends[row - 1]) if row else 0
            line = os.pread(self._descriptor, int(self._ends[row]) - start, start)
            try:
                yield self._without_foreign_features(parse_cut(line))
            except (AssertionError, KeyError, TypeError, ValueError) as error:
                raise UserError(
                    f"{self.source}: lhotse cannot read the cut {line[:80]!r}: {error!r}"
                ) from error

    def ids(self) -> Iterator[str]:
        with (self.folder / CUTS).open("rb") as file:
            yield from map(cut_id, file)

    def _without_foreign_features(self, cut: Cut) -> Cut:
        """A cut of this source, less any stored features that were found to differ from ours."""
        if not (self._facts.foreign_features and (features := feature_set(cut))):
            return cut
        if not self._is_foreign.get(features, self._is_foreign.get(features.in_any_archive())):
            return cut
        return cut.drop_features() if cut.has_recording else fastcopy(cut, features=None)

    def rows_with_features(self, frontend: Frontend) -> np.ndarray:
        """For each row, whether it is read from stored features when the model has `frontend`."""
        sets = self._is_foreign.items()
        usable = [frontend.matches(*features[:4]) and not foreign for features, foreign in sets]
        return np.array([*usable, False])[self._feature_sets]

    def left_out(self) -> list[Dropped]:
        """The utterances with a transcript that its reader dropped. A score counts them deleted."""
        return [Dropped(*fields) for fields in json.loads((self.folder / LEFT_OUT).read_bytes())]

    def texts(self) -> Iterator[str]:
        with (self.folder / TEXTS).open(encoding="utf-8", newline="\n") as file:
            yield from (line[:-1] for line in file)

    def token_counts(self, rules: TextRules, tokenizer: Tokenizer) -> TokenCounts:
        def count(folder: Path) -> None:
            texts = with_progress(self.texts(), f"Tokenizing {self.source}", len(self))
            for chunk in chunks(map(rules, texts)):
                ids, tokens = tokenizer.encode_all(chunk)
                text = np.repeat(np.arange(len(chunk)), tokens)
                repeated = (ids[1:] == ids[:-1]) & (text[1:] == text[:-1])
                unknowns = np.bincount(text[ids == tokenizer.unknown], minlength=len(chunk))
                repeats = np.bincount(text[1:][repeated], minlength=len(chunk))
                append_columns(folder, tokens=tokens, unknowns=unknowns, repeats=repeats)

        folder = cached_folder(self.folder / "tokens", (rules, tokenizer.model), count)
        return TokenCounts(*(read_column(folder, name) for name in TokenCounts._fields))


class BadLines(UserError):
    """`index` holds the source's other lines, if it has any."""

    def __init__(self, faults: list[str], index: Index | None = None) -> None:
        more = f"\nThere are {len(faults) - 1:,} more, which `mctrain check` lists."
        super().__init__(faults[0] + more if faults[1:] else faults[0])
        self.faults, self.index = faults, index


def _build(source: Source, reader: Reader, run_commands: bool, folder: Path) -> None:
    inputs = InputRecorder.start(reader.files(source))
    items: Iterator[Indexed] = inputs.without_depends(entries(reader.read(source), run_commands))
    facts = write_index(with_progress(items, f"Indexing {source}"), folder)
    facts.ran_commands = run_commands
    if not (folder / CUTS).stat().st_size:
        if facts.faults:
            raise BadLines(facts.faults)
        raise UserError(
            f"{source} holds no utterance with a transcript. Is it empty, or its part or "
            "origin wrong?"
        )
    if facts.feature_sets and (run_commands or not facts.runs_commands):
        _judge_features(Index(source, folder, facts), facts)
    facts.listed = inputs.write(folder, Path(source.path)).hex()
    (folder / FACTS).write_bytes(msgspec.json.encode(facts))


def _judge_features(index: Index, facts: Facts) -> None:
    """Add to `facts` which of the stored features cannot stand in for ours, and why."""
    root, by_verdict = likeliest_root(index)[0], defaultdict[str, list[int]](list)
    order = np.argsort(numbers := read_column(index.folder, "feature_sets"), kind="stable")
    bounds = np.searchsorted(numbers[order], np.arange(len(facts.feature_sets) + 1))
    for number, features in enumerate(facts.feature_sets):
        rows = order[bounds[number] : bounds[number + 1]]
        probes = index.cuts(rows[:: -(-len(rows) // _PROBED_CUTS)].tolist())
        utterances = (Utterance(str(index.source), cut, root) for cut in probes)
        frontend = frontend_for(features)
        by_verdict[judge(utterances, frontend) if frontend else "other"].append(number)
    for verdict, chosen in by_verdict.items():
        count, first = np.diff(bounds)[chosen].sum(), facts.feature_sets[chosen[0]]
        subject = f"the stored features of {count:,} cuts of {index.source}"
        if verdict == "different":
            facts.foreign_features = chosen
            cause = "were made with other settings than ours, so their audio is used"
            facts.notes.append(Note("stored features", f"{subject} {cause}."))
        elif verdict == "other":
            cause = f"are {first.type} every {1000 * first.frame_shift:g} ms, which no model takes"
            facts.notes.append(Note("stored features", f"{subject} {cause}. Their audio is used."))
        elif verdict == "unchecked":
            cause = "could not be compared with their audio. They must be lhotse's default fbank"
            facts.notes.append(Note("stored features", f"{subject} {cause}.", is_warning=False))
        elif verdict == "too loud":
            facts.faults.append(
                f"{subject} are of samples on the 16-bit scale, and their audio cannot be read. "
                "Make them again with lhotse's default Fbank, or give the cuts their audio."
            )
