"""Shallow fusion with an n-gram model, of tokens or of words."""

from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from mctrain.decoding.scorers import Scorer
from mctrain.decoding.scorers.ngrams import END, START, Ngrams, estimate, read_arpa
from mctrain.decoding.scorers.trie import Trie, padded
from mctrain.errors import UserError
from mctrain.files import numbered_lines, stamp
from mctrain.models.head import Head
from mctrain.text import WORD_MARK

_ORDER = 4  # of a model that is estimated from text
_MAX_WORD_TOKENS = 50


def language_model(path: Path, head: Head, weight: float, bonus: float) -> Scorer:
    """From an ARPA file, or else from a text file with a sentence on each line."""
    return _read(path, stamp(path.absolute()), head, weight, bonus)


@lru_cache(maxsize=1)  # Python users call `transcribe` for each file
def _read(path: Path, version: object, head: Head, weight: float, bonus: float) -> Scorer:
    first_lines = (line for _, line in islice(numbered_lines(path), 100))
    if "\\data\\" in first_lines or ".arpa" in path.name.lower():
        ngrams = read_arpa(path)
    else:
        sentences = (head.rules(line) for _, line in numbered_lines(path))
        ngrams = estimate(sentences, head.tokenizer, _ORDER)
    is_of_tokens = any(symbol.startswith(WORD_MARK) for symbol in ngrams.symbols)
    try:
        return (TokenModel if is_of_tokens else WordModel)(ngrams, head, weight, bonus)
    except UserError as error:
        raise UserError(f"{path} {error}") from error


class TokenModel:
    """Each token scores `weight` times its log-probability, plus `bonus`."""

    def __init__(self, ngrams: Ngrams, head: Head, weight: float, bonus: float) -> None:
        self.trie, self.weight, self.bonus = ngrams.trie, weight, bonus
        numbers = {symbol: n for n, symbol in enumerate(ngrams.symbols)}
        self._absent = len(numbers)
        self._end = numbers.get(END, self._absent)
        self.start = self.trie.after(numbers.get(START, self._absent))
        self._prepare(numbers, head)

    def _prepare(self, numbers: dict[str, int], head: Head) -> None:
        self._labels = np.array([numbers.get(p, self._absent) for p in head.tokenizer.pieces])
        if np.count_nonzero(self._labels != self._absent) < len(numbers) / 2:
            raise UserError(f"is of other tokens than those of head {head.name}.")

    def expand(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores, following = self.trie.expand(states, self._absent + 1)
        return self.weight * scores[:, self._labels] + self.bonus, following[:, self._labels]

    def final(self, states: np.ndarray) -> np.ndarray:
        return self.weight * self.trie.step(states, self._end)[0]


class WordModel(TokenModel):
    """A word is scored when it ends, and until then as the likeliest one that it could become.

    A state is a node of the n-grams and a node of the words' spellings.
    """

    def _prepare(self, numbers: dict[str, int], head: Head) -> None:
        spellings, is_closed = {}, head.tokenizer.closing_mark is not None
        for word, number in numbers.items():
            tokens = head.tokenizer.encode(text := head.rules(word))
            usable = 0 < len(tokens) <= _MAX_WORD_TOKENS and head.tokenizer.unknown not in tokens
            if usable and " " not in text and not word.startswith("<"):
                spellings[number] = tokens[:-1] if is_closed else tokens
        if not spellings:
            raise UserError(f"has no word that head {head.name} can spell.")
        self._spelling, ends = Trie.of(padded(list(spellings.values())))
        self._lost = len(self._spelling.parent)  # the node of all that spells no word
        words = np.array(list(spellings))
        unigrams = self.trie.step(np.zeros_like(words), words)[0]
        order = unigrams.argsort()  # of words that the rules make the same, the likeliest stays
        self._word = np.full(self._lost + 1, self._absent)
        self._hope = np.full(self._lost + 1, -np.inf, np.float32)
        self._word[ends[order]], self._hope[ends[order]] = words[order], unigrams[order]
        for level in reversed(self._spelling.levels):
            np.maximum.at(self._hope, self._spelling.parent[level], self._hope[level])
        self._hope[[0, self._lost]] = 0, self.trie.miss
        self._starts_word = np.array(head.tokenizer.starts_word)
        root = np.zeros(1, np.int64)  # to which a mark that closes a word leads back
        self._first_nodes = root if is_closed else self._children(root)
        self.start *= self._lost + 1

    def expand(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        history, node = np.divmod(states, self._lost + 1)
        ending, after = self._end_word(history, node)
        nodes = np.where(self._starts_word, self._first_nodes, self._children(node))
        scores = self._hope[nodes] - self._hope[node, None] + self._starts_word * ending[:, None]
        histories = np.where(self._starts_word, after[:, None], history[:, None])
        return self.weight * scores + self.bonus, histories * (self._lost + 1) + nodes

    def final(self, states: np.ndarray) -> np.ndarray:
        history, node = np.divmod(states, self._lost + 1)
        ending, after = self._end_word(history, node)
        return self.weight * (ending - self._hope[node]) + super().final(after)

    def _end_word(self, history: np.ndarray, node: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores, after = self.trie.step(history, self._word[node])
        return scores * (node > 0), np.where(node > 0, after, history)

    def _children(self, nodes: np.ndarray) -> np.ndarray:
        reached = self._spelling.expand(nodes % self._lost, len(self._starts_word))[1]
        is_child = (reached > 0) & (self._spelling.parent[reached] == nodes[:, None])
        return np.where(is_child, reached, self._lost)
