"""Joins the hypotheses of the segments of long audio, by their words' times."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import chain, islice

from mctrain.decoding.hypothesis import Hypothesis, Word
from mctrain.features import FRAMES_PER_SECOND
from mctrain.inference.alignment.result import Alignment
from mctrain.inference.segments import Segment
from mctrain.text.tokenizer import Tokenizer
from mctrain.text.units import is_unspaced


def own_words(
    segment: Segment, hypothesis: Hypothesis, alignment: Alignment, tokenizer: Tokenizer
) -> Hypothesis:
    """The part of `hypothesis` that belongs to `segment`, with the times of its `alignment`.

    A word in a margin is decoded twice. It belongs to the segment that holds its middle.
    """
    shift, timed = segment.start / FRAMES_PER_SECOND, iter(alignment.words)
    words: list[Word] = []
    tokens: list[int] = []
    for units, span in tokenizer.units(hypothesis.tokens):
        moved = [
            replace(word, start=round(word.start + shift, 4), end=round(word.end + shift, 4))
            for word in islice(timed, len(units))
        ]
        middle = FRAMES_PER_SECOND * (moved[0].start + moved[-1].end) / 2
        if segment.own_start <= middle < (segment.own_stop or math.inf):
            words += moved
            tokens += hypothesis.tokens[span]
    if len(words) == len(alignment.words):
        return replace(hypothesis, words=tuple(words))
    return Hypothesis("", tuple(tokens), hypothesis.score, words=tuple(words))


def joined(parts: Sequence[Hypothesis], tokenizer: Tokenizer) -> Hypothesis:
    """One hypothesis from `parts`, which `own_words` gave for consecutive segments."""
    words: list[Word] = []
    for word in chain.from_iterable(part.words for part in parts):
        if words and words[-1].end > word.start:  # two segments may differ by a frame
            words[-1] = replace(words[-1], end=max(word.start, words[-1].start))
        words.append(word)
    best = _concatenated(parts, tokenizer)
    others = (_concatenated(choice, tokenizer) for choice in _next_best(parts))
    distinct = {other.text: other for other in reversed(list(others)) if other.text != best.text}
    alternatives = sorted(distinct.values(), key=lambda other: -(other.score or 0))
    return replace(best, alternatives=tuple(alternatives), words=tuple(words))


def _concatenated(parts: Sequence[Hypothesis], tokenizer: Tokenizer) -> Hypothesis:
    tokens: list[int] = []
    mark = tokenizer.closing_mark  # which a model may leave out at the end of a segment
    for part in parts:
        if text := tokenizer.decode(part.tokens):
            tokens += part.tokens
            if mark and tokens[-1] != mark and not is_unspaced(text[-1]):
                tokens.append(mark)
    scores = [part.score for part in parts if part.score is not None]
    return Hypothesis(tokenizer.decode(tokens), tuple(tokens), sum(scores) if scores else None)


def _next_best(parts: Sequence[Hypothesis]) -> Iterator[list[Hypothesis]]:
    """The best choices of a hypothesis for each segment, as many as any one segment has."""
    count = 1 + max(len(part.alternatives) for part in parts)
    choices: list[tuple[float, dict[int, Hypothesis]]] = [(0.0, {})]  # each with what it changes
    for n, part in enumerate(parts):
        changed = [
            (gain + (other.score or 0) - (part.score or 0), changes | {n: other})
            for gain, changes in choices
            for other in part.alternatives
        ]
        choices = nlargest(count, choices + changed, key=lambda choice: choice[0])
    for _, changes in choices[1:]:
        yield [changes.get(n, part) for n, part in enumerate(parts)]
