"""Where a cut may start or end without clipping a word.

A model's word times are too rough for this, and many models give only the frames on which they
emit. So a pause is a run of quiet frames, and the times only say between which words it lies.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from mctrain.decoding.hypothesis import Word
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.fbank import SILENCE
from mctrain.features.loudness import batch_loudness, rank_table

# In seconds.
_SHORTEST, _LONGEST_STOP = 0.12, 0.2  # most stops within a word are shorter than the first
_MARGIN = 0.3  # of a pause that a cut keeps, at most
_SLACK = 0.1  # by which a word's time may be off
_GAP = 0.6  # between words, which is a pause even under noise or music
_SYLLABLE = 0.15
_LONGEST = 2.0  # that may lie inside a cut
_HOP, _CONTEXT = 100, 200  # frames that are judged together, and those on each side of them
_SMOOTHING, _NEAR = 4, 1.0  # frames; nats, or 4 dB
_WINDOWS_AT_ONCE = 600


@dataclass(frozen=True)
class Pause:
    end: float  # of a cut before it
    start: float  # of a cut after it
    seconds: float
    must_cut: bool = False  # it is long, or holds a sound that may be a word that the model missed


def pauses_around(
    words: Sequence[Word], runs: np.ndarray, levels: np.ndarray, seconds: float
) -> dict[int, Pause]:
    """The pauses by the number of the word after each. There is one at each end of `words`.

    `runs` are the `quiet_runs` of the `levels` of the recording, which lasts `seconds`.
    """
    cores = [min((word.start + word.end) / 2, word.start + 2 * _SLACK) for word in words]
    bounds = [0, *runs.mean(axis=1).searchsorted(cores).tolist(), len(runs)]
    ends, starts = [0.0, *(word.end for word in words)], [*(word.start for word in words), seconds]
    pauses, spans = {}, runs.tolist()
    for n, (end, start) in enumerate(zip(ends, starts, strict=True)):
        near = spans[bounds[n] : bounds[n + 1]]
        quiet = [(a, b) for a, b in near if b > end - _SLACK and a < start + _SLACK]
        # A short run is a stop within a word, as in `types`, unless the next word follows it.
        quiet = [(a, b) for a, b in quiet if b - a >= _LONGEST_STOP or b > start - _MARGIN]
        if quiet[1:] and quiet[0][1] - quiet[0][0] < _LONGEST_STOP:
            del quiet[0]
        # What sounds far from any word is no part of one.
        if start - end > _GAP:
            if not quiet or quiet[0][0] > end + _GAP:
                quiet.insert(0, (end, start))
            if quiet[-1][1] < start - _GAP:
                quiet.append((end, start))
        if quiet:
            (a, b), (c, d) = quiet[0], quiet[-1]
            (e, f), (g, h) = (
                _quietest(levels, a, min(b, a + 1)),
                _quietest(levels, max(c, d - 1), d),
            )
            pause_end, pause_start = min(e + _MARGIN, (e + f) / 2), max(h - _MARGIN, (g + h) / 2)
            must_cut = d - a > _LONGEST or c - b > _SYLLABLE
            pauses[n] = Pause(min(pause_end, seconds), max(pause_end, pause_start), d - a, must_cut)
        elif n in (0, len(words)):
            pauses[n] = Pause(seconds, 0.0, 0.0)
    return pauses


def _quietest(levels: np.ndarray, start: float, end: float) -> tuple[float, float]:
    """The part of a pause that is near its lowest level. The rest may be a word's faint `s`."""
    first = round(start * FRAMES_PER_SECOND)
    part = levels[first : round(end * FRAMES_PER_SECOND)]
    if len(part) < _SMOOTHING:
        return start, end
    means = np.convolve(part, np.full(_SMOOTHING, 1 / _SMOOTHING), "valid")
    low = first + np.flatnonzero(means <= means.min() + _NEAR)
    return int(low[0]) / FRAMES_PER_SECOND, int(low[-1] + _SMOOTHING) / FRAMES_PER_SECOND


def stretched_words(words: Sequence[Word], runs: np.ndarray) -> set[int]:
    """The numbers of the `words` that span one of the quiet `runs`, or start late after one.

    That is how a word looks if the model missed its neighbour.
    """
    runs = runs[runs[:, 1] - runs[:, 0] >= _SYLLABLE]
    first = runs[:, 0].searchsorted([word.start + _SLACK for word in words])
    stop = runs[:, 1].searchsorted([word.end - _SYLLABLE for word in words])
    starts, ends = np.array([(word.start, word.end) for word in words]).T
    onsets = np.append(0, runs[:, 1])[first]
    is_late = (onsets > np.append(-1, ends[:-1])) & (starts - onsets > _MARGIN + _SLACK)
    return set(np.flatnonzero((first < stop) | is_late).tolist())


def quiet_runs(levels: np.ndarray) -> np.ndarray:
    """(runs, 2), in seconds, from `levels`: the log of the energy of each 10 ms.

    Quiet is judged against the few seconds around, since speakers and rooms change.
    """
    size, parts = _HOP + 2 * _CONTEXT, []
    padded = np.pad(levels, (_CONTEXT, _CONTEXT + _HOP), constant_values=SILENCE)
    windows, ranks = sliding_window_view(padded, size)[::_HOP], torch.from_numpy(rank_table(size))
    for first in range(0, len(windows), _WINDOWS_AT_ONCE):
        batch = torch.tensor(windows[first : first + _WINDOWS_AT_ONCE])
        loudness = batch_loudness(batch[..., None], torch.ones_like(batch), ranks)
        parts.append(loudness[:, _CONTEXT:-_CONTEXT].flatten().numpy() < 0.5)
    is_quiet = np.concatenate(parts)[: len(levels)]
    runs = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2)
    return runs[runs[:, 1] - runs[:, 0] >= _SHORTEST * FRAMES_PER_SECOND] / FRAMES_PER_SECOND
