"""Boosts listed phrases: each time that one occurs, each of its tokens earns a bonus."""

from collections.abc import Iterable

import numpy as np

from mctrain.decoding.scorers.trie import Trie, padded
from mctrain.errors import UserError
from mctrain.models.head import Head
from mctrain.terminal import say

_MAX_TOKENS = 200  # of a phrase


class Phrases:
    """A partial match is paid in advance, so that it stays in the beam, and repays if it fails.

    A phrase must end where a word does: ANN is not boosted in ANNA.
    """

    def __init__(self, phrases: Iterable[str], head: Head, bonus: float) -> None:
        tokenizer = head.tokenizer
        spelt = {phrase: tokenizer.encode(head.rules(phrase)) for phrase in phrases}
        if strange := [phrase for phrase, row in spelt.items() if tokenizer.unknown in row]:
            say(
                f"Head {head.name} cannot spell {len(strange):,} of the phrases, such as "
                f"{strange[0]}"
            )
        rows = [row for row in spelt.values() if row and tokenizer.unknown not in row]
        if not rows or max(map(len, rows)) > _MAX_TOKENS:
            raise UserError(
                f"boosting needs phrases that head {head.name} can spell, "
                f"of at most {_MAX_TOKENS} tokens each. Give one a line."
            )
        # Where marks close words, a text is read as if one had come before it.
        mark = tokenizer.closing_mark
        self._trie, ends = Trie.of(padded([[mark, *row[:-1]] for row in rows] if mark else rows))
        self.start = self._trie.after(mark) if mark else 0
        self._starts_word, trie = np.array(tokenizer.starts_word), self._trie
        self._advance, self._earned = np.zeros((2, len(trie.parent)), np.float32)
        self._earned[ends] = 1
        for depth, level in enumerate(trie.levels, 1):
            self._advance[level] = bonus * depth
            self._earned[level] = (
                self._earned[level] * bonus * depth + self._earned[trie.link[level]]
            )

    def expand(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        following = self._trie.expand(states, len(self._starts_word))[1]
        earned = self._earned[states, None] * self._starts_word
        return self._advance[following] - self._advance[states, None] + earned, following

    def final(self, states: np.ndarray) -> np.ndarray:
        return self._earned[states] - self._advance[states] + self._advance[self.start]
