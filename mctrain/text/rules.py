"""Text normalisation that keeps every letter, mark and digit of every script."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

from mctrain.text import WORD_MARK

_APOSTROPHES = "'‘’´"
_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling of Persian and Indic words
_ZERO_WIDTH_SPACE = "\u200b"

_PLAIN = re.compile(r"[A-Za-z' ]*")  # most transcripts, and quicker to match than to translate
# A quotation opens before a word and closes at the next apostrophe that is not inside a word.
_QUOTATION = re.compile(r"'(?<!\S')(?=\S)((?:[^']|(?<=\S)'(?=\S))*+)'")
_STRAY_APOSTROPHES = re.compile(r"'(?:(?<!\S')'*(?!\S)|(?<=''))")


class _Replacements(dict[int, str]):
    """A table for `str.translate` that fills itself from Unicode's categories."""

    def __init__(self, keep_punctuation: bool) -> None:
        self.spaced_categories = ("Z", "Cc") if keep_punctuation else ("Z", "Cc", "P", "S")
        if not keep_punctuation:
            self.update(dict.fromkeys(map(ord, _APOSTROPHES), "'"))

    def __missing__(self, code: int) -> str:
        char = chr(code)
        category = unicodedata.category(char)
        if category.startswith(self.spaced_categories) or char in (WORD_MARK, _ZERO_WIDTH_SPACE):
            char = " "
        elif category == "Cf" and char not in _JOINERS:
            char = ""
        self[code] = char
        return char


_REPLACEMENTS = {"keep": _Replacements(True), "drop": _Replacements(False)}


@dataclass(frozen=True)
class TextRules:
    """How a head normalises transcripts, both to train on and to score against."""

    form: Literal["NFC", "NFKC", "NFD", "NFKD"] = "NFC"
    case: Literal["upper", "lower", "keep"] = "upper"
    punctuation: Literal["drop", "keep"] = "drop"

    def __call__(self, text: str) -> str:
        if not _PLAIN.fullmatch(text):
            text = unicodedata.normalize(self.form, text).translate(_REPLACEMENTS[self.punctuation])
        if self.case != "keep":
            text = text.upper() if self.case == "upper" else text.lower()
        if self.punctuation == "drop" and "'" in text:
            text = _STRAY_APOSTROPHES.sub("", _QUOTATION.sub(r"\1", text))
        # A change of case can undo the Unicode form.
        return unicodedata.normalize(self.form, " ".join(text.split()))
