"""Resampling, speed perturbation and log-mel features."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from mctrain.errors import require
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.fbank import SILENCE, fbank, mel_filters
from mctrain.features.loudness import loudness
from mctrain.features.resampling import resample

_FBANK_TYPES = ("kaldi-fbank", "fbank", "kaldifeat-fbank")  # lhotse's, torchaudio's, kaldifeat's


@dataclass(frozen=True)
class Frontend:
    """Makes an encoder's input: lhotse's default fbank, or the waveform itself."""

    kind: Literal["fbank", "waveform"] = "fbank"
    sample_rate: int = 16000
    mel_bins: int = 80

    def __post_init__(self) -> None:
        rate, bins = self.sample_rate, self.mel_bins
        is_rate = 4000 <= rate <= 96_000 and rate % FRAMES_PER_SECOND == 0
        rule = "from 4,000 to 96,000, and a multiple of 100 so that 10 ms are whole samples"
        require(is_rate, "sample_rate", rule, rate)
        require(4 <= bins <= 512, "mel_bins", "from 4 to 512", bins)
        rule = f"so few that each bin has a frequency of the FFT at {rate} Hz"
        require(bool(mel_filters(rate, bins).any(axis=0).all()), "mel_bins", rule, bins)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one step of the input."""
        return (self.mel_bins,) if self.kind == "fbank" else ()

    @property
    def rows_per_frame(self) -> int:
        """The steps of the input in 10 ms."""
        return 1 if self.kind == "fbank" else self.sample_rate // FRAMES_PER_SECOND

    def __call__(self, samples: np.ndarray, sample_rate: int, speed: float = 1.0) -> Tensor:
        """Mono float32 samples in [-1, 1] -> (frames, mel_bins), or (samples,) for a waveform."""
        samples = resample(samples, sample_rate * speed, self.sample_rate)
        if self.kind == "waveform":
            return torch.from_numpy(samples)
        return fbank(samples, self.sample_rate, self.mel_bins)

    def seconds(self, inputs: Tensor) -> float:
        return len(inputs) / self.rows_per_frame / FRAMES_PER_SECOND

    def loudness(self, inputs: Tensor) -> Tensor:
        """For each 10 ms of an utterance's input, how far it stands out from the background."""
        return torch.from_numpy(loudness(self.spectrogram(inputs)))

    def silence_at_start(self, inputs: Tensor) -> int:
        """The frames of 10 ms before the first that is not digital silence, if there is one."""
        is_sound = (
            inputs.numpy() != 0
            if self.kind == "waveform"
            else (inputs.numpy() > SILENCE + 1e-3).any(axis=1)
        )
        return int(is_sound.argmax()) // self.rows_per_frame if len(inputs) else 0

    def spectrogram(self, inputs: Tensor) -> np.ndarray:
        """The fbank of an utterance's input, of either kind."""
        if self.kind == "waveform":
            inputs = fbank(inputs.numpy(), self.sample_rate, self.mel_bins)
        return inputs.numpy()

    def matches(self, kind: str, bins: int, frame_seconds: float, sample_rate: int) -> bool:
        """Whether stored features, as a lhotse manifest describes them, can stand in for ours."""
        return (
            self.kind == "fbank"
            and kind in _FBANK_TYPES
            and (bins, sample_rate) == (self.mel_bins, self.sample_rate)
            and round(frame_seconds * FRAMES_PER_SECOND, 3) == 1
        )

    def lengths(self, seconds: np.ndarray | np.float64) -> np.ndarray:
        """How long the input is for audio of these durations."""
        samples = np.rint(seconds * self.sample_rate).astype(np.int64)
        hop = self.sample_rate // FRAMES_PER_SECOND
        return samples if self.kind == "waveform" else (samples + hop // 2) // hop
