"""Tags in transcripts, such as `[noise]`, `<unk>` and `<PERIOD>`, which are not words."""

import re
from typing import Any

import msgspec

from mctrain.data.readers.entry import Entry
from mctrain.text.units import is_unspaced

_NAME = r"[^\W\d][^\s<>\[\]{}]*"
_FILLER = r"(?<!\S)(?:\+\+\w+\+\+|!SIL)(?!\S)"  # Sphinx's and Kaldi's
_TAG = re.compile(rf"</?{_NAME}>|\[{_NAME}\]|\{{{_NAME}\}}|{_FILLER}")
_GARBAGE = frozenset(["<SIL>", "<MUSIC>", "<NOISE>", "<OTHER>"])  # GigaSpeech's


def find_tags(text: str) -> list[str]:
    if not ("<" in text or "[" in text or "{" in text or "++" in text or "!SIL" in text):
        return []
    return [match[0] for match in _TAG.finditer(text) if _is_tag(match)]


def strip_tags(text: str) -> str:
    if not find_tags(text):
        return text
    return " ".join(_TAG.sub(lambda match: " " if _is_tag(match) else match[0], text).split())


def _is_tag(match: re.Match[str]) -> bool:
    """Square brackets and braces within a word, as in `th[e]-`, are part of its spelling."""
    before, after = match.string[: match.start()][-1:], match.string[match.end() :][:1]
    return match[0][0] == "<" or not any(c.isalnum() and not is_unspaced(c) for c in before + after)


def is_no_speech(text: str) -> bool:
    """Whether it is one of GigaSpeech's garbage segments, which its scoring leaves out."""
    return not _GARBAGE.isdisjoint(find_tags(text)) and not strip_tags(text)


def without_tags(entry: Entry) -> Entry:
    text, cut = strip_tags(entry.text), msgspec.json.decode(entry.cut)
    _set_text(cut, text)
    return entry._replace(cut=msgspec.json.encode(cut), text=text)


def _set_text(cut: dict[str, Any], text: str) -> None:
    for supervision in cut.get("supervisions", ()):
        supervision["text"] = text
    for track in cut.get("tracks", ()):
        _set_text(track["cut"], text)
