"""Scoring by character, for heads that write scripts without spaces.

There a unit of text (see `mctrain.text.units`) need not start at a word mark, one token may hold
several units, and spaces mean nothing. So each token is read as the characters that it spells.
"""

import re
import unicodedata
from collections.abc import Iterator

import torch
from torch import Tensor

from mctrain.decoding.scorers import Scorer
from mctrain.decoding.scorers.trie import PADDING, padded
from mctrain.text import WORD_MARK
from mctrain.text.tokenizer import Tokenizer
from mctrain.text.units import is_unspaced

_SPECIAL = re.compile(r"<.+>")  # a piece that stands for no text of its own


def writes_unspaced(tokenizer: Tokenizer) -> bool:
    return any(map(is_unspaced, tokenizer.pieces))


def is_combining(character: str) -> bool:
    return unicodedata.category(character).startswith("M") or character in "\u200c\u200d"


class Alphabet:
    """A tokenizer's characters, as a tokenizer. One that starts a unit has a word mark before it.

    With `lone_marks`, a combining mark is a unit by itself, as some language models have it.
    """

    unknown = 0
    closing_mark = None

    def __init__(self, tokenizer: Tokenizer, lone_marks: bool = False) -> None:
        self._lone_marks = lone_marks
        self.texts = [None if _SPECIAL.fullmatch(x) else x for x in tokenizer.pieces]
        characters = sorted(set("".join(filter(None, self.texts))))
        spelt = (self._symbols(x, due) for x in characters for due in (False, True))
        symbols = (symbol for row in spelt for symbol, _ in row if symbol)
        self.pieces = [f"{WORD_MARK}<unk>", *dict.fromkeys(symbols)]
        self.size, self.starts_word = len(self.pieces), [x[0] == WORD_MARK for x in self.pieces]
        self._numbers = {symbol: n for n, symbol in enumerate(self.pieces)}

    def encode(self, text: str) -> list[int]:
        return self.read(text, True)[0]

    def read(self, text: str | None, unit_is_due: bool) -> tuple[list[int], bool]:
        """Return the ids of `text`, and whether any letter after it would start a unit."""
        if text is None:
            return [self.unknown], True
        steps = list(self._symbols(text, unit_is_due))
        ids = [self._numbers.get(symbol, self.unknown) for symbol, _ in steps if symbol]
        return ids, steps[-1][1] if steps else unit_is_due

    def _symbols(self, text: str, due: bool) -> Iterator[tuple[str, bool]]:
        for character in text:
            if character in (" ", WORD_MARK):
                symbol, due = "", True
            elif is_combining(character):
                symbol = WORD_MARK * (due and self._lone_marks) + character
            else:
                unspaced = is_unspaced(character)
                symbol, due = WORD_MARK * (due or unspaced) + character, unspaced
            yield symbol, due


class ByCharacter(Scorer):
    """Lets a scorer over `alphabet` score tokens, each of which also earns `bonus`.

    A state is twice the scorer's, plus 1 if any letter would now start a unit.
    """

    def __init__(self, scorer: Scorer, alphabet: Alphabet, bonus: float = 0.0) -> None:
        self._scorer, self._bonus, self.start = scorer, bonus, 2 * scorer.start + 1
        readings = [alphabet.read(text, due) for due in (False, True) for text in alphabet.texts]
        # Both are (2,V,...): for each token, when no unit is due and when one is.
        symbols = torch.from_numpy(padded([ids for ids, _ in readings])).long()
        symbols = symbols.unflatten(0, (2, -1))
        self._due = torch.tensor([due for _, due in readings]).long().view(2, -1)
        self._first, self._is_silent = symbols[..., 0].clamp(min=0), symbols[0, :, 0] == PADDING
        # For each later place in a token: the tokens that are so long, and their symbols there.
        self._longer = [(x[0] != PADDING).nonzero()[:, 0] for x in symbols.unbind(2)[1:]]
        self._later = [symbols[:, tokens, k] for k, tokens in enumerate(self._longer, 1)]

    def step(self, states: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if tokens is not None:
            for_all, chosen = self.step(states.reshape(-1, 1)), tokens.reshape(-1, 1)
            scores, following = (x.gather(1, chosen).view_as(tokens) for x in for_all)
            return scores, following
        inner, due = states >> 1, states[:, 0] & 1
        first = self._first.index_select(0, due)
        scores, following = (x.gather(1, first) for x in self._scorer.step(inner))
        scores = scores.masked_fill(self._is_silent, 0)
        following = inner.where(self._is_silent, following)
        for longer, symbols in zip(self._longer, self._later, strict=True):
            added, reached = self._scorer.step(following[:, longer], symbols.index_select(0, due))
            scores[:, longer] += added
            following[:, longer] = reached
        return scores + self._bonus, self._due.index_select(0, due).add_(following, alpha=2)

    def final(self, states: Tensor) -> Tensor:
        return self._scorer.final(states >> 1)
