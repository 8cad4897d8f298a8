"""What the rest of the program asks of an encoder."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from torch import Tensor, nn

if TYPE_CHECKING:  # so that an encoder can be imported without the audio libraries
    from mctrain.features.frontend import Frontend


class Encoder(nn.Module, ABC):
    """An utterance's output must depend on neither its batch nor its padding."""

    takes: Literal["fbank", "waveform"]
    frame_seconds: float  # of its output
    width: int  # D

    @abstractmethod
    def output_lengths(self, input_lengths: Tensor) -> Tensor:
        """How many frames it gives. A very short input may give none."""

    @abstractmethod
    def forward(self, inputs: Tensor, input_lengths: Tensor) -> Tensor:
        """(B, frames, bins) or (B, samples) -> (B, T, D), with anything in the padding."""

    def frames_in(self, frontend: "Frontend", seconds: np.ndarray) -> np.ndarray:
        """How many frames it gives for audio of these durations."""
        return self.output_lengths(torch.from_numpy(frontend.lengths(seconds))).numpy()
