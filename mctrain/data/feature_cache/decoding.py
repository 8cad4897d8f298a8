"""Decodes cuts that lie close together in one recording with one read."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from lhotse import MonoCut, MultiCut, fastcopy

from mctrain.data.audio import Utterance
from mctrain.data.feature_cache.shards import audio_identity
from mctrain.errors import UserError

_MAX_GAP_SECONDS = 3  # past which a seek costs less than decoding on
_MAX_STRETCH_SECONDS = 600
Audio = tuple[np.ndarray, int]


def decode_in_order(utterances: Iterable[Utterance]) -> Iterator[Audio | UserError]:
    """Each one's `audio()`, or why it has none. A recording's should come by their starts."""
    for stretch in _stretches(utterances):
        yield from _sliced(stretch) or map(_alone, stretch)


def _stretches(utterances: Iterable[Utterance]) -> Iterator[list[Utterance]]:
    stretch: list[Utterance] = []
    for utterance in utterances:
        if stretch and not _goes_on(stretch, utterance):
            yield stretch
            stretch = []
        stretch.append(utterance)
    if stretch:
        yield stretch


def _goes_on(stretch: list[Utterance], utterance: Utterance) -> bool:
    first, cut = stretch[0].cut, utterance.cut
    return (
        type(first) is type(cut)
        and type(cut) in (MonoCut, MultiCut)
        and cut.has_recording
        and not cut.recording.transforms  # whose results depend on where a read starts
        and first.start <= cut.start <= stretch[-1].cut.end + _MAX_GAP_SECONDS
        and cut.end - first.start <= _MAX_STRETCH_SECONDS
        and not utterance.unopened
        and audio_identity(stretch[0]) == audio_identity(utterance)
    )


def _sliced(stretch: list[Utterance]) -> list[Audio] | None:
    """None if the stretch cannot be read as a whole, in which case some of its cuts still may."""
    if len(stretch) > 1:
        first, end = stretch[0].cut, max(utterance.cut.end for utterance in stretch)
        with suppress(UserError):
            whole = replace(stretch[0], cut=fastcopy(first, duration=end - first.start))
            samples, rate = whole.audio()
            samples, origin = np.pad(samples, (0, 2)), round(first.start * rate)  # for rounding
            return [
                (
                    samples[round(u.cut.start * rate) - origin :][: round(u.cut.duration * rate)],
                    rate,
                )
                for u in stretch
            ]
    return None


def _alone(utterance: Utterance) -> Audio | UserError:
    try:
        return utterance.audio()
    except UserError as error:
        return error
