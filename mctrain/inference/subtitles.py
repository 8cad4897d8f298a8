"""Timed words as SRT or WebVTT."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from unicodedata import category, east_asian_width

from mctrain.decoding.hypothesis import Word
from mctrain.errors import require
from mctrain.text.units import join_units

_MAX_PAUSE_SECONDS = 0.7


@dataclass(frozen=True)
class CueLimits:
    """A cue is one line. Only a single word may be longer than these."""

    columns: int = 42
    seconds: float = 6.0

    def __post_init__(self) -> None:
        require(self.columns > 0, "--line-length", "positive", self.columns)
        require(self.seconds > 0, "--cue-seconds", "positive", self.seconds)


def subtitles(words: Sequence[Word], vtt: bool, limits: CueLimits | None = None) -> str:
    """The text of an SRT file of `words`, or with `vtt` of a WebVTT file."""
    blocks = ["WEBVTT\n"] if vtt else []
    for number, cue in enumerate(_cues(words, limits or CueLimits()), 1):
        start, end = (
            _clock(seconds, "." if vtt else ",") for seconds in (cue[0].start, cue[-1].end)
        )
        text = join_units(word.word for word in cue)
        blocks.append(
            f"{number}\n{start} --> {end}\n{html.escape(text, quote=False) if vtt else text}\n"
        )
    return "".join(block + "\n" for block in blocks)


def _cues(words: Sequence[Word], limits: CueLimits) -> Iterator[list[Word]]:
    cue: list[Word] = []
    for word in words:
        if cue and (
            _columns(join_units(w.word for w in (*cue, word))) > limits.columns
            or word.end - cue[0].start > limits.seconds
            or word.start - cue[-1].end > _MAX_PAUSE_SECONDS
        ):
            yield cue
            cue = []
        cue.append(word)
    if cue:
        yield cue


def _columns(text: str) -> int:
    """A Chinese or Japanese character takes two, and a combining mark none."""
    shown = (char for char in text if category(char) != "Mn")
    return len(text) if text.isascii() else sum(1 + (east_asian_width(c) in "WF") for c in shown)


def _clock(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"
