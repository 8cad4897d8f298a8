"""Splits a long utterance where the model's own words agree with the text, and joins the parts.

The best path over the whole costs frames times tokens. Over parts of a minute the cost is linear.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from mctrain.decoding.hypothesis import Word
from mctrain.features import FRAMES_PER_SECOND
from mctrain.inference.alignment.matching import matches
from mctrain.inference.alignment.result import Alignment
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import Tokenizer

_PART_SECONDS, _SEARCH_SECONDS = 60, 10  # a part ends at the longest gap in the seconds after that
_AGREEING_WORDS = 3  # on each side of a split
_GRID = 8  # frames of 10 ms, so that a part starts on a frame of any encoder


class Split(NamedTuple):
    token: int  # the first of the part after it
    frame: int  # of 10 ms


def splits(tokens: Sequence[int], tokenizer: Tokenizer, words: Sequence[Word]) -> list[Split]:
    """Where to split the text `tokens` of `tokenizer`, and audio in which a model found `words`."""
    plain, keys, first_tokens = TextRules(), list[str](), {}
    for units, span in tokenizer.units(tokens):
        first_tokens[len(keys)] = span.start
        keys += map(plain, units)
    candidates = []  # each with its time, and the gap there
    for text, said, size in matches(keys, [plain(word.word) for word in words]):
        for n in range(_AGREEING_WORDS, size - _AGREEING_WORDS + 1):
            end, start = words[said + n - 1].end, words[said + n].start
            if text + n in first_tokens:
                candidates.append(((end + start) / 2, start - end, first_tokens[text + n]))
    chosen: list[tuple[float, float, int]] = []
    opened = 0.0  # when the search for the last of them began
    for seconds, gap, token in candidates:
        if seconds >= (chosen[-1][0] if chosen else 0) + _PART_SECONDS:
            chosen.append((opened := seconds, gap, token))
        elif chosen and seconds < opened + _SEARCH_SECONDS and gap > chosen[-1][1]:
            chosen[-1] = seconds, gap, token
    return [Split(token, _GRID * round(s * FRAMES_PER_SECOND / _GRID)) for s, _, token in chosen]


def spans(inner: Sequence[Split], tokens: int, frames: int) -> Iterator[tuple[Split, Split]]:
    """Each part's start and end, for the `inner` splits of so many `tokens` and `frames`."""
    return pairwise([Split(0, 0), *inner, Split(tokens, frames)])


def joined(parts: Sequence[Alignment], starts: Sequence[Split], frame_seconds: float) -> Alignment:
    """One alignment from the `parts` that begin at `starts`. `frame_seconds` is the encoder's."""
    words, tokens = [], []
    for part, start in zip(parts, starts, strict=True):
        shift = start.frame / FRAMES_PER_SECOND
        for word in part.words:
            times = round(word.start + shift, 4), round(word.end + shift, 4)
            words.append(replace(word, start=times[0], end=times[1]))
        for token in part.tokens:
            times = round(token.start + shift, 4), round(token.end + shift, 4)
            position, frame = (
                token.position + start.token,
                token.frame + round(shift / frame_seconds),
            )
            tokens.append(
                replace(token, position=position, frame=frame, start=times[0], end=times[1])
            )
    score = min((part.score for part in parts if part.score is not None), default=None)
    log_prob = round(sum(part.log_prob for part in parts), 4)
    return Alignment(score, log_prob, tuple(words), tuple(tokens))
