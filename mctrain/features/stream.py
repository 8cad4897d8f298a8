"""The front end for audio that comes in blocks. It gives what the whole would give."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr
import torch
from torch import Tensor

from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.fbank import samples_before, whole_windows, window_samples
from mctrain.features.frontend import Frontend


class FeatureStream:
    def __init__(self, frontend: Frontend, sample_rate: int) -> None:
        self.frontend, rate = frontend, frontend.sample_rate
        self._hop, self._window = rate // FRAMES_PER_SECOND, window_samples(rate)
        self._resampler = soxr.ResampleStream(sample_rate, rate, 1) if sample_rate != rate else None
        self._waiting = np.zeros(0, np.float32)
        self._samples = self._frames = 0

    def push(self, samples: np.ndarray, last: bool = False) -> Tensor:
        """The rows of the encoder's input that these mono float32 samples complete."""
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last)
        if self.frontend.kind == "waveform":
            return torch.from_numpy(samples)
        self._samples, rate = self._samples + len(samples), self.frontend.sample_rate
        waiting = self._waiting = np.concatenate([self._waiting, samples])
        if not self._frames:
            if last or len(waiting) < 2 * self._window:
                return self.frontend(waiting if last else waiting[:0], rate)
            waiting = np.concatenate([waiting[: samples_before(rate)][::-1], waiting])
        if last:
            waiting = np.concatenate([waiting, waiting[::-1]])
            count = (self._samples + self._hop // 2) // self._hop - self._frames
        else:
            count = max(0, (len(waiting) - self._window) // self._hop + 1)
        self._frames, self._waiting = self._frames + count, waiting[count * self._hop :]
        if not count:
            return torch.zeros(0, self.frontend.mel_bins)
        used = torch.from_numpy(waiting[: (count - 1) * self._hop + self._window])
        return whole_windows(used, rate, self.frontend.mel_bins)

    def over(self, blocks: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """Push all the blocks, the last as such."""
        blocks = iter(blocks)
        block = next(blocks, self._waiting[:0])
        for following in blocks:
            yield self.push(block)
            block = following
        yield self.push(block, last=True)
