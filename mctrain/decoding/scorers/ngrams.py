"""N-gram models with backoff: read from an ARPA file, or estimated from text."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from pathlib import Path

import numpy as np

from mctrain.decoding.scorers.characters import Alphabet
from mctrain.decoding.scorers.trie import PADDING, Trie
from mctrain.errors import UserError
from mctrain.files import numbered_lines
from mctrain.text.tokenizer import Tokenizer

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
_MAX_NGRAMS = 30_000_000
_MAX_ORDER = 10
_DISCOUNT = 0.75
_DATA, _DATA_END = "\\data\\", "\\end\\"
_MAX_PREAMBLE_LINES = 100_000
_BLANKS = " \t\r\n"  # any other, such as U+00A0, is part of a word
_FIELD = re.compile(f"[^{_BLANKS}]+")
_COUNT = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)")
_SECTION = re.compile(r"\\(\d+)-grams:")


@dataclass(frozen=True)
class Ngrams:
    """Scores are natural logs, and labels are places in `symbols`."""

    trie: Trie
    symbols: list[str]

    def label(self, symbol: str) -> int:
        """Return the label of `symbol`, or the one after the last, which no node has."""
        return self._labels.get(symbol, len(self.symbols))

    @cached_property
    def _labels(self) -> dict[str, int]:
        return {symbol: n for n, symbol in enumerate(self.symbols)}


def is_arpa(path: Path) -> bool:
    lines = (line for _, line in islice(numbered_lines(path), _MAX_PREAMBLE_LINES))
    return ".arpa" in path.name.lower() or _DATA in lines


def read_arpa(path: Path) -> Ngrams:
    """All before `\\data\\` and after `\\end\\` is comment. Fields part at spaces and tabs."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    declared: dict[int, int] = {}
    labels, weights, order, padding = array("i"), array("f"), 0, [PADDING]
    lines = numbered_lines(path, _BLANKS)
    if _DATA not in (line.strip() for _, line in lines):
        raise UserError(f"{path} is not an ARPA file: no line says {_DATA}.")
    for number, line in lines:
        if line == _DATA_END:
            break
        if order and line[0] != "\\":
            probability, *fields = line.split() if line.isascii() else _FIELD.findall(line)
            try:
                if len(fields) - order not in (0, 1):
                    raise ValueError(f"expected a score, {order} word(s), and perhaps a backoff")
                weights.extend((float(probability), float(fields[-1]) if fields[order:] else 0))
            except ValueError as error:
                raise UserError(f"{path}, line {number}: {error}.") from error
            labels.extend([*map(numbers.__getitem__, fields[:order]), *padding])
        elif match := _COUNT.fullmatch(line):
            declared[int(match[1])] = int(match[2])
            if sum(declared.values()) > _MAX_NGRAMS or max(declared) > _MAX_ORDER:
                raise UserError(
                    f"{path} has over {_MAX_NGRAMS:,} n-grams, or an order over {_MAX_ORDER}. "
                    "Prune it."
                )
        elif match := _SECTION.fullmatch(line):
            if (order := int(match[1])) not in declared:
                raise UserError(f"{path}, line {number}: the header has no count of {order}-grams.")
            padding = [PADDING] * (max(declared) - order)
        elif order:
            raise UserError(f"{path}, line {number}: expected an n-gram, a section or {_DATA_END}.")
    if not weights or len(weights) != 2 * sum(declared.values()):
        raise UserError(
            f"{path} is not a whole ARPA file: it holds {len(weights) // 2:,} n-grams, "
            f"and its header says {sum(declared.values()):,}."
        )
    trie, nodes = Trie.of(np.asarray(labels).reshape(-1, max(declared)))
    trie.score[1:] = np.nan
    trie.score[nodes], trie.backoff[nodes] = (
        math.log(10) * np.nan_to_num(weights, neginf=-99).reshape(-1, 2).T
    )
    unknown = [n for word, n in numbers.items() if word.lower() == UNKNOWN]
    unigrams = trie.score[trie.levels[0]]
    rarest = np.nanmin(unigrams[unigrams > -200], initial=0) - math.log(10)
    trie.miss = float(trie.step(np.zeros(1, np.int64), unknown[0])[0][0] if unknown else rarest)
    np.nan_to_num(unigrams, copy=False, nan=trie.miss)
    for level in trie.levels[1:]:  # pruning can leave an n-gram whose history is not listed
        absent = level.start + np.flatnonzero(np.isnan(trie.score[level]))
        parent = trie.parent[absent]
        trie.score[absent] = (
            trie.backoff[parent] + trie.step(trie.link[parent], trie.label[absent])[0]
        )
    return Ngrams(trie, list(numbers))


def estimate(texts: Iterable[str], tokenizer: Tokenizer | Alphabet, order: int) -> Ngrams:
    """Interpolated Kneser-Ney over the tokens of normalised sentences."""
    start, end, stream = tokenizer.size, tokenizer.size + 1, array("i")
    for text in filter(None, texts):
        stream.extend([start, *tokenizer.encode(text), end])
        if len(stream) > _MAX_NGRAMS:
            raise UserError(
                f"the language model's text is over {_MAX_NGRAMS:,} tokens. Give an ARPA file."
            )
    if not stream:
        raise UserError("the language model's text has no words.")
    filled = np.append(stream, [PADDING] * (order - 1)).astype(np.int32)
    rows = np.lib.stride_tricks.sliding_window_view(filled, order).copy()
    rows[:, 1:][np.cumsum(rows[:, :-1] == end, axis=1) > 0] = PADDING
    trie, nodes = Trie.of(rows)
    size = len(trie.parent)
    seen = np.bincount(nodes, minlength=size).astype(float)
    for level in reversed(trie.levels):
        seen += np.bincount(trie.parent[level], seen[level], size)
    # Below the top order an n-gram counts once for each token that has come before it.
    before = np.bincount(trie.link[1:], minlength=size)
    counts = np.where(before > 0, before, seen) * (trie.label != start)
    totals = np.bincount(trie.parent[1:], counts[1:], size)
    kinds = np.bincount(trie.parent[1:], counts[1:] > 0, size)
    spare = np.divide(_DISCOUNT * kinds, totals, out=np.ones(size), where=totals > 0)
    probability = np.full(size, 1 / tokenizer.size)  # blank is no token, and the end is one
    for level in trie.levels:
        parent, kept = trie.parent[level], (counts[level] - _DISCOUNT).clip(min=0)
        probability[level] = kept / totals[parent] + spare[parent] * probability[trie.link[level]]
    trie.score[:], trie.backoff[:] = np.log(probability), np.log(spare)
    trie.miss = math.log(spare[0] / tokenizer.size)
    return Ngrams(trie, [*tokenizer.pieces, START, END])
