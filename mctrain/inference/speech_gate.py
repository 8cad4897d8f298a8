"""Tells whether a stretch of audio holds any speech, by Silero's voice activity detector.

A small model writes confident words over music, so its own scores cannot tell.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
import soxr
from torch import Tensor

from mctrain.features import FRAMES_PER_SECOND

_RATE, _FRAME, _CONTEXT = 16000, 512, 64  # the detector's, in samples
_WINDOW_SECONDS = 32 * _FRAME / _RATE  # judged at a time, so that speech is found early
_PEAK = 0.5  # of each window. The detector misses speech that is 30 dB quieter
_FRAMES, _THRESHOLD = 3, 0.5  # for the mean probability of so many in a row


class SpeechGate:
    """Keeps an utterance's samples from when they are read until they have been judged."""

    def __init__(self) -> None:
        self._blocks: deque[np.ndarray] = deque()
        self._first, self._rate = 0, 0  # the number of the first sample that is kept

    def add(self, samples: np.ndarray, rate: int) -> np.ndarray:
        """Keep the next mono `samples`, which are at `rate` Hz, and return them."""
        self._blocks.append(samples)
        self._rate = rate
        return samples

    def passes(self, start_frame: int, seconds: float) -> bool:
        """Whether the `seconds` from `start_frame` may hold speech. Earlier samples are let go.

        An utterance that gave no samples, as stored features do not, always passes.
        """
        if not self._rate:
            return True
        first = start_frame * self._rate // FRAMES_PER_SECOND
        while self._blocks and self._first + len(self._blocks[0]) <= first:
            self._first += len(self._blocks.popleft())
        parts, place, stop = [], self._first, first + round(seconds * self._rate)
        for block in self._blocks:
            parts.append(block[max(first - place, 0) : max(stop - place, 0)])
            place += len(block)
        return bool(parts) and has_speech(np.concatenate(parts), self._rate)


@dataclass(frozen=True)
class GatedBlocks:
    """Blocks of the encoder's input, whose samples go to `gate` as they are read."""

    blocks: Iterable[Tensor]
    gate: SpeechGate

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.blocks)


def has_speech(samples: np.ndarray, rate: int) -> bool:
    """Whether the mono float32 `samples`, at `rate` Hz and at any level, hold speech anywhere."""
    hidden = cell = np.zeros((1, 1, 128), np.float32)
    context, recent = np.zeros(_CONTEXT, np.float32), np.zeros(_FRAMES - 1)
    size = round(_WINDOW_SECONDS * rate)
    for first in range(0, len(samples), size):
        window = samples[first : first + size]
        window = window - window.mean()
        if not (peak := np.abs(window).max()):
            continue
        window = soxr.resample(window / peak * _PEAK, rate, _RATE)
        tail = _FRAMES * _FRAME * (first + size >= len(samples))  # the detector lags
        window = np.concatenate([context, np.pad(window, (0, tail + -len(window) % _FRAME))])
        frames = np.lib.stride_tricks.sliding_window_view(window, _CONTEXT + _FRAME)[::_FRAME]
        inputs = {"input": np.ascontiguousarray(frames), "h": hidden, "c": cell}
        probabilities, hidden, cell = _detector().run(["speech_probs", "hn", "cn"], inputs)
        recent = np.append(recent[1 - _FRAMES :], probabilities)
        if np.convolve(recent, np.ones(_FRAMES), "valid").max() > _FRAMES * _THRESHOLD:
            return True
        context = window[-_CONTEXT:]
    return False


@cache
def _detector() -> Any:
    """From the package's file, since importing it would set torch to one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
