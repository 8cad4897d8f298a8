"""A recording's text or subtitles, as words to match that remember how they were written."""

import html
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Self

from mctrain.errors import UserError
from mctrain.files import read_text
from mctrain.inference.alignment.transcript import spoken_text
from mctrain.text.rules import TextRules
from mctrain.text.units import split_units

SUFFIXES = (".txt", ".srt", ".vtt")  # the first that a recording has is read
_FULL_STOPS = tuple(".?!。？！।؟")
_MAX_BYTES = 20_000_000  # about 300 hours of speech
_TIMING = re.compile(r"^[ \t]*((?:\d+:){1,2}\d+[.,]\d+)[ \t]*-->.*$", re.MULTILINE)
_MARKUP = re.compile(r"</?\w[^<>\n]*>|\{\\[^{}\n]*\}")
_LINE_BREAK = re.compile(r"(?i:<br */?>)|\\N")
_ROLLING_LINES = 3  # that a cue of rolling captions repeats, at most
# A speaker's name or a sound at the start of a line, as `Dr Lee:` or `[door slams]`.
_LEAD_IN = re.compile(r"\W{0,4}(?:(?:[\w.'’-]{1,30} ?){1,3}+:|\[[^][]*\]|\([^()]*\))(?=\s)")
_RULES = TextRules("NFKC", merge_letters=True)


@lru_cache(maxsize=2**16)
def keys_of(word: str) -> tuple[str, ...]:
    """What is compared of `word`: `T-shirt,` has two keys, and a dash or a tag has none."""
    return tuple(split_units(spoken_text(word, _RULES)))


@dataclass(frozen=True)
class Text:
    source: str
    keys: list[str]
    # For each key and for the end, where in `source` a label may start. None inside a written word.
    offsets: list[int | None]
    breaks: frozenset[int]  # the places in `keys` between lines or sentences, or after a lead-in

    @classmethod
    def of(cls, source: str) -> Self:
        """A mark that stands alone goes with the word before it, or at a line's start after it.

        A line of `source` with no words, such as `* * *` or `[Music]`, is in no label.
        """
        lines = source.splitlines(keepends=True)
        lines = [line for line in lines if any(map(keys_of, split_units(line)))]
        source = "".join(lines)
        keys: list[str] = []
        offsets: list[int | None] = []
        breaks, line_offset = set(), 0
        for line in lines:
            breaks.add(first := len(keys))
            column, lead_in = 0, _LEAD_IN.match(line)
            for word in split_units(line):
                column = line.index(word, column)
                if parts := keys_of(word):
                    offsets.append(line_offset + (column if len(keys) > first else 0))
                    offsets += [None] * (len(parts) - 1)
                    keys += parts
                column += len(word)
                ends_lead_in = lead_in and column == lead_in.end()
                if ends_lead_in or word.rstrip("\"'”’»)」").endswith(_FULL_STOPS):
                    breaks.add(len(keys))
            line_offset += len(line)
        return cls(source, keys, [*offsets, len(source)], frozenset([*breaks, len(keys)]))

    @classmethod
    def read(cls, path: Path) -> Self:
        """The text of the file `path`. Of subtitles, it is the cues' text in the order of time."""
        if path.is_file() and (size := path.stat().st_size) > _MAX_BYTES:
            raise UserError(f"{path} has {size:,} bytes, and the limit is {_MAX_BYTES:,}.")
        source = read_text(path)
        if path.suffix.lower() != ".txt":
            source = _cue_text(source, path)
        if not (text := cls.of(source)).keys:
            raise UserError(f"{path} has no words. Remove it to have the model label the audio.")
        return text

    def written(self, first: int, stop: int) -> str:
        """The keys from `first` to before `stop` as they were written, on one line."""
        while self.offsets[first] is None:
            first -= 1
        while self.offsets[stop] is None:
            stop += 1
        return " ".join(self.source[self.offsets[first] : self.offsets[stop]].split())


def _cue_text(source: str, path: Path) -> str:
    """pysubs2 would take WebVTT's notes and cue names for text, and its word times for cues."""
    _, *parts = _TIMING.split(source)
    if not parts:
        raise UserError(f"{path} has no cue, with a line such as 00:00:01,000 --> 00:00:02,000.")
    cues = []
    for number, (start, body) in enumerate(zip(parts[::2], parts[1::2], strict=True), 1):
        lines, _, last = body.rstrip().rpartition("\n")
        if path.suffix.lower() == ".vtt":
            body = body.partition("\n\n")[0]
        elif last.strip().isdigit() and 2 * number < len(parts):  # the next cue's number
            body = lines
        fields = enumerate(reversed(start.replace(",", ".").split(":")))
        cues.append((sum(float(field) * 60**power for power, field in fields), body))
    ordered = (body for _, body in sorted(cues, key=lambda cue: cue[0]))
    return "\n".join(_without_rolled_lines(list(map(_cue_lines, ordered))))


def _cue_lines(body: str) -> list[str]:
    plain = html.unescape(_MARKUP.sub("", _LINE_BREAK.sub("\n", body)))
    return list(filter(None, map(str.strip, plain.splitlines())))


def _without_rolled_lines(cues: list[list[str]]) -> list[str]:
    """Rolling captions, such as YouTube's, start each cue with the last lines of the one before.

    Where only a few cues do so, the speaker has repeated a line.
    """
    repeats = [
        max((n for n in range(1, _ROLLING_LINES + 1) if before[-n:] == cue[:n] != []), default=0)
        for before, cue in pairwise([[], *cues])
    ]
    is_rolling = 2 * sum(map(bool, repeats)) > sum(map(bool, cues))
    return [line for cue, n in zip(cues, repeats, strict=True) for line in cue[n * is_rolling :]]
