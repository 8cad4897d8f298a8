"""Labels and scores each phrase of a recording: the speech between one pause and the next."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import accumulate, pairwise

from rapidfuzz.distance import Levenshtein

from mctrain.decoding.hypothesis import Word
from mctrain.inference.alignment.matching import Match, matches
from mctrain.segmentation.texts import Text, keys_of

_FEW_WORDS = 2  # which a model may mishear or miss together. More are a passage
_SPELLING_WEIGHT = 1.5  # of the share of letters that differ


@dataclass(frozen=True)
class Phrase:
    words: range  # of the model's
    keys: range  # of the text's. Empty if it has none for this speech
    score: float


def labelled_by_model(
    words: Sequence[Word], boundaries: Sequence[int], stretched: Set[int]
) -> list[Phrase]:
    """The phrases of `words` between `boundaries`, each with its least sure word's confidence.

    The words whose numbers are in `stretched` may hide another, and count as 0.
    """
    scores = [0 if n in stretched else word.confidence or 0 for n, word in enumerate(words)]
    return [Phrase(range(a, b), range(0), min(scores[a:b])) for a, b in pairwise(boundaries)]


def labelled_by_text(
    words: Sequence[Word], boundaries: Sequence[int], stretched: Set[int], text: Text
) -> list[Phrase]:
    """The phrases of `words` between `boundaries`, with their parts of `text`.

    A phrase scores 1 if the two agree, and else what its worst difference does. Phrases are one if
    it is unclear where in the text they part. Keys that no phrase has were not spoken.
    `stretched` has the numbers of the words that may hide another.
    """
    keys = [key for word in words for key in keys_of(word.word)]
    owners = [n for n, word in enumerate(words) for _ in keys_of(word.word)]
    places = [0, *accumulate(len(keys_of(word.word)) for word in words)]  # of each word in `keys`
    agreed = matches(text.keys, keys)
    # For a place in `keys`: where the text before it ends, and where the text after it starts.
    ends = {m.hypothesis + n: m.text + n for m in agreed for n in range(1, m.size + 1)}
    starts = {m.hypothesis + n: m.text + n for m in agreed for n in range(m.size)}
    scores = [1.0] * len(keys)
    skips = set()  # places where the text has words that the model has not
    for written, said in _differences(agreed, len(text.keys), len(keys)):
        confidence = max((words[owners[n]].confidence or 0 for n in said), default=1)
        score = _score([text.keys[n] for n in written], [keys[n] for n in said], confidence)
        scores[said.start : said.stop] = [score] * len(said)
        if not said:
            skips.add(said.start)
        else:
            starts[said.start], ends[said.stop] = written.start, written.stop
        if not score:
            for place in said[1:]:  # its text goes with the first phrase
                starts[place] = ends[place] = written.stop
            # Words that the model missed may have been spoken in a neighbour's phrase.
            for neighbour, edge in ((said.start - 1, written.start), (said.stop, written.stop)):
                may_be_missed = len(written) > len(said) and edge not in text.breaks
                if 0 <= neighbour < len(keys) and (may_be_missed or owners[neighbour] in stretched):
                    scores[neighbour] = 0
    doubted = {place for place, score in enumerate(scores) if not score}
    for _, first, size in agreed:  # a word or two agree by chance, amid others that do not
        stop = first + size
        is_alone = (first in skips or first - 1 in doubted) and (stop in skips or stop in doubted)
        if is_alone and size <= _FEW_WORDS:
            scores[first:stop] = [0] * size
    phrases, first = [], 0
    for stop in boundaries[1:]:
        a, b = places[first], places[stop]
        if stop < len(words) and (
            a == b
            or b not in ends
            or b not in starts
            or None in (text.offsets[ends[b]], text.offsets[starts[b]])
        ):
            continue
        score = min(scores[a:b], default=0) if skips.isdisjoint(range(a + 1, b)) else 0
        span = range(starts[a], ends[b]) if a < b else range(0)
        if not span or None in (text.offsets[span.start], text.offsets[span.stop]):
            score = 0
        phrases.append(Phrase(range(first, stop), span, score))
        first = stop
    return phrases


def _differences(agreed: list[Match], written: int, said: int) -> Iterator[tuple[range, range]]:
    """What lies between the matches, in a text of `written` keys and a hypothesis of `said`."""
    for before, after in pairwise([Match(0, 0, 0), *agreed, Match(written, said, 0)]):
        in_text = range(before.text + before.size, after.text)
        in_hypothesis = range(before.hypothesis + before.size, after.hypothesis)
        if in_text or in_hypothesis:
            yield in_text, in_hypothesis


def _score(written: list[str], said: list[str], confidence: float) -> float:
    """1, less the model's confidence in its own words times how far their spelling differs."""
    if abs(len(written) - len(said)) > _FEW_WORDS or len(said) > 3 * _FEW_WORDS:
        return 0
    ours, theirs = "".join(written), "".join(said)
    has_digits = any(map(str.isdigit, ours + theirs))  # 1984 is not 1985, nor 1.5 15
    distance = (written != said) if has_digits else Levenshtein.normalized_distance(ours, theirs)
    if max(len(written), len(said)) > _FEW_WORDS:
        confidence = 1
    return round(1 - confidence * min(1, _SPELLING_WEIGHT * distance), 4)
