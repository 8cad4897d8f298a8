"""Text normalisation that keeps every letter, mark and digit of every script."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice
from typing import Literal, Self

from mctrain.errors import require
from mctrain.text import WORD_MARK, casing

_APOSTROPHES = "'‘’´"
_ENCLOSING = ("Pi", "Pf", "Ps", "Pe")
_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling of Persian and Indic words
_ZERO_WIDTH_SPACE = "\u200b"
_LANGUAGE_CODE = re.compile(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]+)*")
_TEXTS_SAMPLED = 10_000  # of each corpus, to choose the casing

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


@cache
def _omissions(marks: str) -> dict[int, str]:
    """Quotes and brackets cling to a word. Any other mark may be all that parts two words."""
    table = {ord(mark): " " for mark in marks}
    table |= {ord(m): "" for m in marks if m == '"' or unicodedata.category(m) in _ENCLOSING}
    return table | {ord(mark): "'" for mark in marks if mark in _APOSTROPHES[1:]}


@dataclass(frozen=True)
class TextRules:
    """How transcripts are normalised: called on a text, it gives the normalised text."""

    form: Literal["NFC", "NFKC", "NFD", "NFKD"] = "NFC"
    case: Literal["upper", "lower", "keep"] = "upper"
    punctuation: Literal["drop", "keep"] = "drop"
    language: str | None = None  # such as tr, for Turkic casing. Default: from the training text
    merge_letters: bool = False  # Unicode's plain casing, in which ß is SS, and both ı and i are I
    omit: str | None = None  # marks that are left out, though punctuation is kept

    def __post_init__(self) -> None:
        is_code = self.language is None or bool(_LANGUAGE_CODE.fullmatch(self.language))
        require(is_code, "language", "a code such as tr or de", self.language)
        conflicts = self.merge_letters and self.is_turkic
        require(not conflicts, "merge_letters", "false for a Turkic language", self.merge_letters)

    @property
    def is_turkic(self) -> bool:
        return self.language is not None and casing.is_turkic(self.language)

    def resolved(self, corpora: Iterable[Iterable[str]]) -> Self:
        """These rules, with Turkic casing if no language is set and the text calls for it.

        `corpora` gives each corpus's transcripts as written. Only the first few are read.
        """
        if self.language or self.merge_letters:
            return self
        texts = chain.from_iterable(islice(texts, _TEXTS_SAMPLED) for texts in corpora)
        return replace(self, language="tr") if casing.looks_turkic(texts) else self

    def __call__(self, text: str) -> str:
        if not _PLAIN.fullmatch(text):
            text = unicodedata.normalize(self.form, text).translate(_REPLACEMENTS[self.punctuation])
        if self.omit:
            text = text.translate(_omissions(self.omit))
        text = self._cased(text)
        if self.punctuation == "drop" and "'" in text:
            text = _STRAY_APOSTROPHES.sub("", _QUOTATION.sub(r"\1", text))
        # A change of case can undo the Unicode form.
        return unicodedata.normalize(self.form, " ".join(text.split()))

    def _cased(self, text: str) -> str:
        if self.case == "keep":
            return text
        if self.merge_letters:
            return text.upper() if self.case == "upper" else text.lower()
        return (casing.upper if self.case == "upper" else casing.lower)(text, self.is_turkic)
