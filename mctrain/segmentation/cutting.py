"""Joins a recording's good phrases into cuts, and says why the rest is rejected."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from mctrain.segmentation.pauses import Pause, pauses_around, quiet_runs, stretched_words
from mctrain.segmentation.phrases import Phrase, labelled_by_model, labelled_by_text
from mctrain.segmentation.recognition import Recognition
from mctrain.segmentation.settings import CutRules
from mctrain.segmentation.texts import Text
from mctrain.text.units import join_units

DIFFERS, NO_TEXT, NOT_SPOKEN = "text differs", "not in the text", "not spoken"
UNSURE, TOO_SHORT, NO_PAUSE = "low confidence", "too short", "no pause"
NO_SPEECH, UNREADABLE = "no speech", "unreadable"


@dataclass(frozen=True)
class Span:
    """A cut, or with a `reason` something that is rejected. Text alone has no times."""

    start: float | None = None
    end: float | None = None
    text: str = ""
    hypothesis: str = ""
    score: float | None = None
    reason: str | None = None

    @property
    def seconds(self) -> float:
        return round((self.end or 0) - (self.start or 0), 6)


def cut_recording(recognition: Recognition, text: Text | None, rules: CutRules) -> list[Span]:
    """The cuts and rejects of a recording in order, and then the parts of `text` that are in none.

    Without a `text`, the labels are the words of `recognition`. `rules` say what is kept.
    """
    words, seconds = recognition.words, recognition.recording["duration"]
    if not words:
        return [Span(0.0, seconds, reason=NO_SPEECH), *_unspoken([], text)]
    quiet = quiet_runs(levels := recognition.levels)
    pauses, stretched = pauses_around(words, quiet, levels, seconds), stretched_words(words, quiet)
    if text:
        phrases = labelled_by_text(words, list(pauses), stretched, text)
    else:
        phrases = labelled_by_model(words, list(pauses), stretched)

    def span(group: Sequence[Phrase]) -> Span:
        first, last = group[0], group[-1]
        said = join_units(word.word for word in words[first.words.start : last.words.stop])
        label = text.written(first.keys.start, last.keys.stop) if text and first.keys else ""
        start, end = pauses[first.words.start].start, pauses[last.words.stop].end
        score = min(phrase.score for phrase in group)
        end = min(round(max(start, end), 3), seconds)
        return Span(min(round(start, 3), end), end, label if text else said, said, score)

    def reason(phrase: Phrase) -> str | None:
        if phrase.score < rules.lowest_score(text is not None):
            return UNSURE if not text else DIFFERS if phrase.keys else NO_TEXT
        return NO_PAUSE if _seconds(phrase, phrase, pauses) > rules.max_seconds else None

    spans: list[Span] = []
    for run in _runs(phrases, list(map(reason, phrases)), pauses):
        if why := reason(run[0]):
            spans.append(replace(span(run), reason=why))
            continue
        for cut in map(span, _groups(run, pauses, rules)):
            is_short = cut.seconds < rules.min_seconds or not cut.seconds
            spans.append(replace(cut, reason=TOO_SHORT) if is_short else cut)
    return [*spans, *_unspoken(phrases, text)]


def _runs(
    phrases: list[Phrase], reasons: list[str | None], pauses: dict[int, Pause]
) -> Iterator[list[Phrase]]:
    """Good phrases that follow on in both the audio and the text. Each rejected one is alone."""
    first = 0
    for n, (before, after) in enumerate(pairwise(phrases), 1):
        is_apart = pauses[after.words.start].must_cut or before.keys.stop != after.keys.start
        if is_apart or reasons[n - 1] or reasons[n]:
            yield phrases[first:n]
            first = n
    yield phrases[first:]


def _groups(run: list[Phrase], pauses: dict[int, Pause], rules: CutRules) -> Iterator[list[Phrase]]:
    """Each cut ends at the longest pause in reach that leaves neither side too short."""
    first = 0
    while _seconds(run[first], run[-1], pauses) > rules.max_seconds:
        choices = []
        for stop in range(first + 1, len(run)):
            if (seconds := _seconds(run[first], run[stop - 1], pauses)) > rules.max_seconds:
                break
            fits = seconds >= rules.min_seconds
            rest_fits = _seconds(run[stop], run[-1], pauses) >= rules.min_seconds
            is_full = seconds >= rules.max_seconds / 4
            choices.append((fits, rest_fits, is_full, pauses[run[stop].words.start].seconds, stop))
        stop = max(choices)[-1]
        yield run[first:stop]
        first = stop
    yield run[first:]


def _seconds(first: Phrase, last: Phrase, pauses: dict[int, Pause]) -> float:
    return pauses[last.words.stop].end - pauses[first.words.start].start


def _unspoken(phrases: list[Phrase], text: Text | None) -> Iterator[Span]:
    if text:
        used = [range(0), *(p.keys for p in phrases if p.keys), range(len(text.keys), 0)]
        for before, after in pairwise(used):
            if before.stop < after.start:
                yield Span(text=text.written(before.stop, after.start), reason=NOT_SPOKEN)
