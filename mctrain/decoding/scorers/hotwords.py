"""Boosts listed phrases: each time that one occurs, each of its tokens earns a bonus."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from mctrain.decoding.scorers import Scorer, of_tokens
from mctrain.decoding.scorers.characters import Alphabet, ByCharacter, writes_unspaced
from mctrain.decoding.scorers.trie import Trie, padded, step
from mctrain.errors import UserError
from mctrain.models.head import Head
from mctrain.terminal import say
from mctrain.text.tokenizer import Tokenizer

_MAX_TOKENS = 200  # of a phrase
_MAX_NAMED = 20


def boosted_phrases(phrases: Iterable[str], head: Head, bonus: float) -> Scorer:
    """Return a scorer of `bonus` for each token of `phrases`, read by the head's text rules."""
    tokenizer, texts = head.tokenizer, {x: head.rules(x) for x in phrases if x.strip()}
    spelt = {phrase: tokenizer.encode(text) for phrase, text in texts.items()}
    if long := next((phrase for phrase, row in spelt.items() if len(row) > _MAX_TOKENS), None):
        raise UserError(
            f"the phrase that starts {long[:40]!r} has over {_MAX_TOKENS} tokens. Give one a line."
        )
    usable = {phrase: row for phrase, row in spelt.items() if row and tokenizer.unknown not in row}
    strange = [phrase for phrase in spelt if phrase not in usable]
    named = ", ".join(map(repr, strange[:_MAX_NAMED])) + ", ..." * (len(strange) > _MAX_NAMED)
    if not usable:
        given = f"It cannot spell {named}" if strange else "There are none"
        raise UserError(f"boosting needs phrases that head {head.name} can spell. {given}.")
    if strange:
        say(f"Head {head.name} cannot spell {len(strange):,} of the phrases, so skips: {named}")
    rewards = [bonus * len(row) for row in usable.values()]
    if not writes_unspaced(tokenizer):
        return Phrases(list(usable.values()), rewards, tokenizer)
    alphabet = Alphabet(tokenizer)
    rows = [alphabet.encode(texts[phrase]) for phrase in usable]
    return ByCharacter(Phrases(rows, rewards, alphabet), alphabet)


class Phrases(Scorer):
    """A partial match is paid in advance, so that it stays in the beam, and repays if it fails.

    A phrase must end where a unit of text does: ANN is not boosted in ANNA.
    """

    def __init__(
        self, rows: Sequence[list[int]], rewards: Sequence[float], tokenizer: Tokenizer | Alphabet
    ) -> None:
        # Where marks close words, a text is read as if one had come before it.
        mark = tokenizer.closing_mark
        trie, ends = Trie.of(padded([[mark, *row[:-1]] for row in rows] if mark else rows))
        self.start = trie.after(mark) if mark else 0
        # A node is paid at the rate, for each symbol, of the best phrase that it could become.
        advance, earned = np.full(len(trie.parent), -np.inf), np.zeros(len(trie.parent))
        advance[ends], earned[ends] = np.divide(rewards, list(map(len, rows))), rewards
        for level in reversed(trie.levels):
            np.maximum.at(advance, trie.parent[level], advance[level])
        advance[0] = 0
        for depth, level in enumerate(trie.levels, 1):
            advance[level] *= depth
            earned[level] += earned[trie.link[level]]
        self._advance, self._earned = (torch.from_numpy(x).float() for x in (advance, earned))
        self._trie, self._starts_word = trie.tables(), torch.tensor(tokenizer.starts_word).float()

    def step(self, states: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        labels = len(self._starts_word) if tokens is None else tokens
        following = step(self._trie, states, labels)[1]
        scores = self._advance.take(following).sub_(self._advance.take(states))
        ends = of_tokens(self._starts_word, tokens)
        return scores.addcmul_(self._earned.take(states), ends), following

    def final(self, states: Tensor) -> Tensor:
        return self._earned.take(states) - self._advance.take(states) + self._advance[self.start]
