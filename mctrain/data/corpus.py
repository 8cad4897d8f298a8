"""A named set of cuts from one or more sources, addressed by row."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Self

import numpy as np

from mctrain.data.audio import Utterance, find_root
from mctrain.data.held_cuts import MAX_SCORED, held_part, unrecorded
from mctrain.data.index import Index
from mctrain.data.readers import Reader
from mctrain.data.readers.entry import Dropped
from mctrain.data.source import DataConfig, EvaluationSet, Source
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.mixing.columns import Column, Joined, joined
from mctrain.mixing.pool import in_blocks
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import Tokenizer

_ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class Corpus:
    """Rows run on from one source to the next. Columns cover them all; `rows` are those in use."""

    name: str
    indexes: tuple[Index, ...]
    roots: tuple[Path, ...]  # where each source's relative paths start
    rows: np.ndarray
    where: EvaluationSet | None = None  # if it was opened to be scored

    @classmethod
    def open(
        cls,
        name: str,
        sources: Sequence[Source],
        config: DataConfig,
        reader: Reader | None = None,
        opened: dict[Source, Index] | None = None,
    ) -> Self:
        """Index `sources`. Those in `opened` are taken from there, and the others join them."""
        opened = {} if opened is None else opened
        for source in sources:
            if source not in opened:
                opened[source] = Index.open(source, config, reader)
        return cls.of(name, [opened[source] for source in sources])

    @classmethod
    def of(cls, name: str, opened: Sequence[Index]) -> Self:
        # A pair of manifests may be listed by both of its files, and is still one source.
        indexes = tuple({index.identity: index for index in opened}.values())
        roots = tuple(map(find_root, indexes))
        return cls(name, indexes, roots, np.arange(sum(map(len, indexes)), dtype=np.int32))

    @classmethod
    def for_evaluation(
        cls,
        name: str,
        where: EvaluationSet,
        config: DataConfig,
        model: Path | None = None,
        max_held: int | None = MAX_SCORED,
        opened: dict[Source, Index] | None = None,
    ) -> "Corpus":
        """Open a set to be scored.

        Args:
            name: The set's name.
            where: Its sources and its role.
            config: How sources are opened.
            model: The checkpoint or run folder that `where` is from.
            max_held: The size of the sample that is taken of a hold-out.
            opened: As for `open`.
        """
        corpus: Corpus = replace(cls.open(name, where.sources, config, opened=opened), where=where)
        if where.hold_out:
            held = where.held or unrecorded(corpus, where.hold_out, model)
            corpus = held_part(corpus, held, max_held)
        if not any(map(str.strip, corpus.texts())):
            raise UserError(f"{where.sources[0]} has no transcripts to score against.")
        return corpus

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def dropped(self) -> Counter[str]:
        return sum((index.dropped for index in self.indexes), Counter())

    def left_out(self) -> list[Dropped]:
        """The transcribed utterances that its readers dropped. None of them is ever held out."""
        if self.where and self.where.hold_out:
            return []
        return [item for index in self.indexes for item in index.left_out()]

    def check_files(self, frontend: Frontend) -> None:
        """Raise if a cut in use names a file that does not exist."""
        for utterance in self.each(self.rows):
            utterance.check_files(frontend)

    @cached_property
    def seconds(self) -> Column:
        return joined([index.seconds for index in self.indexes])

    def rows_with_features(self, frontend: Frontend) -> np.ndarray:
        return np.concatenate([index.rows_with_features(frontend) for index in self.indexes])

    @property
    def unscored_words(self) -> frozenset[str]:
        """Those that its settings list, or else those of its sources' layout."""
        if self.where and self.where.unscored_words is not None:
            return frozenset(self.where.unscored_words)
        return frozenset().union(*(index.unscored_words for index in self.indexes))

    def token_counts(self, rules: TextRules, tokenizer: Tokenizer) -> list[Column]:
        """The columns of `TokenCounts`."""
        counts = (index.token_counts(rules, tokenizer) for index in self.indexes)
        return list(map(joined, zip(*counts, strict=True)))

    def texts(self) -> Iterator[str]:
        in_use = np.zeros(len(self.seconds), bool)
        in_use[self.rows] = True
        return compress(chain.from_iterable(index.texts() for index in self.indexes), in_use)

    def utterances(self, rows: np.ndarray) -> list[Utterance]:
        by_position: dict[int, Utterance] = {}
        first = 0
        for index, root in zip(self.indexes, self.roots, strict=True):
            positions = np.flatnonzero((first <= rows) & (rows < first + len(index)))
            cuts = index.cuts((rows[positions] - first).tolist())
            for position, cut in zip(positions.tolist(), cuts, strict=True):
                by_position[position] = Utterance(self.name, cut, root)
            first += len(index)
        return [by_position[position] for position in range(len(rows))]

    def each(self, rows: np.ndarray) -> Iterator[Utterance]:
        """As `utterances`, but never holding many."""
        return chain.from_iterable(map(self.utterances, in_blocks(rows, _ROWS_AT_ONCE)))

    def sample(self, count: int) -> Self:
        """At most `count` rows, chosen by id, so the same ones whatever the seed or the order."""
        chosen, lots = self.rows[:0], np.zeros(0, np.uint64)
        for rows, keys in self.key_chunks():
            is_low = keys["id"] <= (lots[-1] if 0 < count == len(lots) else np.iinfo(np.uint64).max)
            chosen, lots = np.r_[chosen, rows[is_low]], np.r_[lots, keys["id"][is_low]]
            lowest = np.argsort(lots, kind="stable")[:count]
            chosen, lots = chosen[lowest], lots[lowest]
        return replace(self, rows=np.sort(chosen))

    def without(self, rows: np.ndarray) -> Self:
        is_kept = np.ones(sum(map(len, self.indexes)), bool)
        is_kept[rows] = False
        return replace(self, rows=self.rows[is_kept[self.rows]])

    def keys(self, rows: np.ndarray) -> np.ndarray:
        """What identifies each of `rows`, as an array of `identity.KEYS`."""
        return Joined([index.keys for index in self.indexes])[rows]

    def key_chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows in use with their keys, never many at once."""
        return ((rows, self.keys(rows)) for rows in in_blocks(self.rows))

    def rows_where(self, condition: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The rows in use whose keys meet `condition`."""
        chosen = (rows[condition(keys)] for rows, keys in self.key_chunks())
        return np.concatenate([self.rows[:0], *chosen])
