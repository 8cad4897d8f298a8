"""Cuts long audio, at its pauses, into segments like those that the model was trained on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.frontend import Frontend

# In frames of 10 ms.
_MARGIN = 96  # of overlap on each side of a cut that is not in a pause
_PAUSE = 32
_SHORTEST = 4  # a segment has at least this part of the longest's length
_GRID = 8  # cuts fall on whole frames of the encoder, at both of its rates
_SHAPE, _QUIET = np.hanning(_PAUSE + 1) / (_PAUSE / 2), 0.1


@dataclass(frozen=True)
class Segment:
    """Times are in frames of 10 ms, from the start of the whole."""

    inputs: Tensor  # with the margins
    start: int
    own_start: int  # without the margins, so that each moment belongs to one segment
    own_stop: int | None  # None for the last
    has_speech: bool = True

    @property
    def is_whole(self) -> bool:
        return not (self.own_start or self.own_stop)


def split_at_pauses(
    blocks: Iterable[Tensor], frontend: Frontend, seconds: float
) -> Iterator[Segment]:
    """Segments of about `seconds` at most, from consecutive `blocks` of what `frontend` gives.

    Audio of up to twice that length stays in one segment.
    """
    rows, size = frontend.rows_per_frame, round(seconds * FRAMES_PER_SECOND)
    waiting, start, own_start = torch.zeros(0, *frontend.row_shape), 0, 0
    for block in blocks:
        waiting = torch.cat([waiting, block]) if len(waiting) else block
        while len(waiting) > (size + 2 * _MARGIN if own_start else 2 * size) * rows:
            loudness = frontend.loudness(waiting[: (size + 2 * _MARGIN) * rows]).numpy()
            cut, margin = _first_cut(loudness, own_start - start, size)
            yield Segment(waiting[: (cut + margin) * rows], start, own_start, start + cut)
            waiting = waiting[(cut - margin) * rows :]
            start, own_start = start + cut - margin, start + cut
    yield Segment(waiting, start, own_start, None)


def _first_cut(loudness: np.ndarray, first: int, size: int) -> tuple[int, int]:
    """Where, and with what margin: within the first pause, or else at the quietest moment."""
    places = np.arange(first + size // _SHORTEST // _GRID * _GRID, first + size, _GRID)
    levels = np.convolve(loudness, _SHAPE, "same")[places]
    if len(quiet := np.flatnonzero(levels < _QUIET)):
        run = np.split(quiet, np.flatnonzero(np.diff(quiet) > 1) + 1)[0]
        return int(places[run[len(run) // 2]]), 0
    return int(places[levels.argmin()]), _MARGIN
