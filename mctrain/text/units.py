"""The unit of text: a word, or one character of a script that is written without spaces.

Scores, alignments, subtitles, hotwords and language models all count in these units. A character
keeps its combining marks, and punctuation stays on the unit that it touches, as it does on a word.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

# Line breaking's "complex context" is Thai, Lao, Khmer, Myanmar and the Tai scripts.
_SCRIPTS = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Tibetan}\p{Javanese}\p{Balinese}"
    r"\p{Line_Break=Complex_Context}ーｰ〆"
)
_LETTER = rf"[[{_SCRIPTS}]&&[\p{{L}}\p{{Nl}}]]"
_MARK = r"[\p{M}\p{Grapheme_Extend}\u200d]"
_PUNCTUATION, _OPENING = r"[\p{P}\p{S}]", r"[\p{Ps}\p{Pi}]"
_CHARACTER = rf"{_PUNCTUATION}*+{_LETTER}{_MARK}*+[{_PUNCTUATION}--{_OPENING}]*+"
_WORD = rf"(?:(?!{_OPENING}{{0,4}}{_LETTER})[^\s\x1c-\x1f])+"
_UNIT = f"{_CHARACTER}|{_WORD}"


def is_unspaced(text: str) -> bool:
    """Whether `text` has a letter of a script that is written without spaces."""
    return not text.isascii() and bool(_compiled(_LETTER).search(text))


def split_units(text: str) -> list[str]:
    """The units of `text`, which hold all of it but its white space.

    `"我用 iPhone拍的"` gives `["我", "用", "iPhone", "拍", "的"]`.
    """
    return _compiled(_UNIT).findall(text) if is_unspaced(text) else text.split()


def join_units(units: Iterable[str]) -> str:
    """Text from `units`, with a space between two of them unless both are of unspaced scripts."""
    parts: list[str] = []
    after_unspaced = False
    for unit in units:
        unspaced = is_unspaced(unit)
        parts += "" if unspaced and after_unspaced else " ", unit
        after_unspaced = unspaced
    return "".join(parts[1:])


@cache
def _compiled(pattern: str) -> Any:
    import regex  # which ASCII text need not wait for

    return regex.compile(pattern, regex.V1)
