"""Tags in transcripts, such as `[noise]`, `<unk>` and `<PERIOD>`, which are not words."""

import re
from typing import Any

import msgspec

from mctrain.data.readers.entry import Entry

# Brackets that touch a letter, as in `th[e]-`, are spelling, but for scripts without spaces.
_LETTER = r"[^\W\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff]"
_NAME = r"[^\W\d][^\s<>\[\]{}]*"
_TAG = re.compile(rf"</?{_NAME}>|(?<!{_LETTER})(?:\[{_NAME}\]|\{{{_NAME}\}})(?!{_LETTER})")
_GARBAGE = frozenset(["<SIL>", "<MUSIC>", "<NOISE>", "<OTHER>"])  # GigaSpeech's


def find_tags(text: str) -> list[str]:
    return _TAG.findall(text) if "<" in text or "[" in text or "{" in text else []


def strip_tags(text: str) -> str:
    return " ".join(_TAG.sub(" ", text).split()) if find_tags(text) else text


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
