"""Cuts long audio, at its pauses, into pieces like those that the model was trained on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.frontend import Frontend

_MARGIN = 96  # frames of 10 ms, heard on each side of a piece
_GRID = 8  # cuts fall on whole frames of the encoder, at both of its rates
_PAUSE_SHAPE = np.hanning(41)


@dataclass(frozen=True)
class Piece:
    """Times are in frames of 10 ms, from the start of the whole."""

    inputs: Tensor  # with the margins
    start: int
    own_start: int  # each moment is one piece's own
    own_stop: int | None  # None for the last

    @property
    def is_whole(self) -> bool:
        return not (self.own_start or self.own_stop)


def pieces(blocks: Iterable[Tensor], frontend: Frontend, seconds: float) -> Iterator[Piece]:
    """From consecutive blocks of an encoder's input. Up to twice `seconds` stays in one piece."""
    rows, size = frontend.rows_per_frame, round(seconds * FRAMES_PER_SECOND)
    waiting, start, own_start = torch.zeros(0, *frontend.row_shape), 0, 0
    for block in blocks:
        waiting = torch.cat([waiting, block]) if len(waiting) else block
        while len(waiting) > (size + 2 * _MARGIN if own_start else 2 * size) * rows:
            loudness = frontend.loudness(waiting[: (size + 2 * _MARGIN) * rows]).numpy()
            places = np.arange(own_start - start + size, own_start - start + size // 2, -1)
            places = places[places % _GRID == 0]
            cut = int(places[np.convolve(loudness, _PAUSE_SHAPE, "same")[places].argmin()])
            yield Piece(waiting[: (cut + _MARGIN) * rows], start, own_start, start + cut)
            waiting = waiting[(cut - _MARGIN) * rows :]
            start, own_start = start + cut - _MARGIN, start + cut
    yield Piece(waiting, start, own_start, None)
