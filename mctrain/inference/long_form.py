"""Joins what was heard in the segments of long audio, by its words' times."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise

from mctrain.decoding.hypothesis import Hypothesis, Word
from mctrain.features import FRAMES_PER_SECOND
from mctrain.inference.alignment.result import Alignment
from mctrain.inference.segments import Segment
from mctrain.text.tokenizer import Tokenizer
from mctrain.text.units import is_unspaced

_MAX_WORD_SECONDS = 1.9  # what is longer would not fit in a segment's margins


def own_words(
    segment: Segment, found: Hypothesis, alignment: Alignment, tokenizer: Tokenizer
) -> Hypothesis:
    """A word in a margin is heard twice. It belongs to the segment that owns its middle."""
    shift, words = segment.start / FRAMES_PER_SECOND, []
    tokens: list[int] = []
    for word, span in _units(alignment, tokenizer):
        start, end = round(word.start + shift, 4), round(word.end + shift, 4)
        middle = FRAMES_PER_SECOND * (start + end) / 2
        if segment.own_start <= middle < (segment.own_stop or math.inf):
            words.append(replace(word, start=start, end=end))
            tokens += found.tokens[span]
    if segment.is_whole:
        return replace(found, words=tuple(words))
    return Hypothesis("", tuple(tokens), words=tuple(words))


def joined(parts: Sequence[Hypothesis], tokenizer: Tokenizer) -> Hypothesis:
    """From what `own_words` gave for each segment."""
    words: list[Word] = []
    for word in chain.from_iterable(part.words for part in parts):
        if words and words[-1].end > word.start:  # two segments may differ by a frame
            words[-1] = replace(words[-1], end=max(word.start, words[-1].start))
        words.append(word)
    tokens: list[int] = []
    for part in filter(lambda part: part.words, parts):
        tokens += part.tokens
        mark = tokenizer.closing_mark  # which a model may leave out at the end of what it hears
        if mark and tokens[-1] != mark and not is_unspaced(part.words[-1].word):
            tokens.append(mark)
    return Hypothesis(tokenizer.decode(tokens), tuple(tokens), words=tuple(words))


def _units(alignment: Alignment, tokenizer: Tokenizer) -> Iterator[tuple[Word, slice]]:
    """Words with their tokens' places. Without spaces in the script, tokens stand in for words."""
    ids = [token.id for token in alignment.tokens]
    for word, (_, span) in zip(alignment.words, tokenizer.words(ids), strict=True):
        if word.end - word.start <= _MAX_WORD_SECONDS or not is_unspaced(word.word):
            yield word, span
            continue
        spoken = [token for token in alignment.tokens[span] if tokenizer.decode([token.id])]
        places = pairwise([span.start, *(token.position for token in spoken[1:]), span.stop])
        for token, place in zip(spoken, places, strict=True):
            text, confidence = tokenizer.decode([token.id]), round(math.exp(token.log_prob), 4)
            yield Word(text, token.start, token.end, confidence), slice(*place)
