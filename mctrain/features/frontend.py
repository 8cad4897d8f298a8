"""Resampling, speed perturbation and log-mel features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import soxr
import torch
from lhotse import Fbank, FbankConfig
from torch import Tensor

from mctrain.features import FRAMES_PER_SECOND

_MIN_SAMPLES_FOR_A_WINDOW = 400


@dataclass(frozen=True)
class Frontend:
    """Makes an encoder's input: lhotse's default fbank, or the waveform itself."""

    kind: Literal["fbank", "waveform"] = "fbank"
    sample_rate: int = 16000
    mel_bins: int = 80

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one step of the input."""
        return (self.mel_bins,) if self.kind == "fbank" else ()

    def __call__(self, samples: np.ndarray, sample_rate: int, speed: float = 1.0) -> Tensor:
        """Mono float32 samples in [-1, 1] -> (frames, mel_bins), or (samples,) for a waveform."""
        if sample_rate * speed != self.sample_rate:
            # Playing faster is reading at a higher rate, so one pass does both jobs.
            samples = soxr.resample(samples, sample_rate * speed, self.sample_rate)
        waveform = torch.from_numpy(samples)
        if self.kind == "waveform":
            return waveform
        shortfall = max(0, _MIN_SAMPLES_FOR_A_WINDOW - len(waveform))
        padded = torch.nn.functional.pad(waveform, (0, shortfall))
        frames = self.lengths(np.float64(len(waveform) / self.sample_rate))
        return self._fbank.extract(padded[None], self.sample_rate)[: int(frames)]

    def matches(self, kind: str, bins: int, frame_seconds: float, sample_rate: int) -> bool:
        """Whether stored features, as a lhotse manifest describes them, can stand in for ours."""
        return (
            self.kind == "fbank"
            and kind in ("kaldi-fbank", "fbank")  # lhotse's own, and torchaudio's
            and (bins, sample_rate) == (self.mel_bins, self.sample_rate)
            and round(frame_seconds * FRAMES_PER_SECOND, 3) == 1
        )

    def lengths(self, seconds: np.ndarray | np.float64) -> np.ndarray:
        """How long the input is for audio of these durations."""
        samples = np.rint(seconds * self.sample_rate).astype(np.int64)
        hop = self.sample_rate // FRAMES_PER_SECOND
        return samples if self.kind == "waveform" else (samples + hop // 2) // hop

    @cached_property
    def _fbank(self) -> Fbank:
        return Fbank(FbankConfig(sampling_rate=self.sample_rate, num_filters=self.mel_bins))
