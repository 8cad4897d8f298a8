"""A transcript as the tokens to align, with a wildcard for the words that a head cannot spell."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import groupby
from typing import Self

from mctrain.text import WORD_MARK
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import Tokenizer
from mctrain.text.units import split_units

_SPOKEN_SYMBOLS = re.compile(r"(?<!\S)([$¢-¥\u20a0-\u20c0&%@#§+=×÷°]+)(?!\S)")


@dataclass(frozen=True)
class Transcript:
    tokens: list[int]  # the unknown token is the wildcard, and never stands twice in a row
    unspelled: list[list[str]]  # the words of each wildcard

    @classmethod
    def of(cls, text: str, rules: TextRules, tokenizer: Tokenizer) -> Self:
        """The transcript `text`, as written, for a head with these `rules` and `tokenizer`."""
        text, unknown = spoken_text(text, rules), tokenizer.unknown
        if rules.case == "keep" and text.isupper():
            text = _in_familiar_case(text, tokenizer)
        if unknown not in (tokens := tokenizer.encode(text)):
            return cls(tokens, [])
        tokens, unspelled = [], list[list[str]]()
        for word in text.split():
            units = [_without_unknown_punctuation(unit, tokenizer) for unit in split_units(word)]
            runs = groupby(units, lambda unit: unknown in tokenizer.encode(unit))
            for number, (is_unspelled, run) in enumerate(runs):
                if not is_unspelled:
                    ids = tokenizer.encode("".join(run))
                    is_inside = number > 0 and tokenizer.pieces[ids[0]] == WORD_MARK
                    tokens += ids[1:] if is_inside else ids
                elif tokens[-1:] == [unknown]:
                    unspelled[-1] += run
                else:
                    tokens.append(unknown)
                    unspelled.append(list(run))
        return cls(tokens, unspelled)


def spoken_text(text: str, rules: TextRules) -> str:
    """`text` under `rules`, without its tags, and with any symbol that is a word, as in `a & b`."""
    if not set(text).isdisjoint("<[{+!"):  # the readers load lhotse, which plain text need not
        from mctrain.data.readers.tags import strip_tags

        text = strip_tags(text)
    parts = _SPOKEN_SYMBOLS.split(text)
    return " ".join(filter(None, (part if n % 2 else rules(part) for n, part in enumerate(parts))))


def _in_familiar_case(text: str, tokenizer: Tokenizer) -> str:
    """A cased head would spell upper case letter by letter, in tokens that it has hardly seen."""

    def cost(form: str) -> tuple[int, int]:
        return len(set(form) - tokenizer.alphabet), len(tokenizer.encode(form))

    return min(text, text.lower(), key=cost)


def _without_unknown_punctuation(unit: str, tokenizer: Tokenizer) -> str:
    def is_kept(char: str) -> bool:
        return unicodedata.category(char)[0] != "P" or tokenizer.unknown not in tokenizer.encode(
            char
        )

    return "".join(filter(is_kept, unit)) or unit
