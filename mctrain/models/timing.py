"""A head's timing output: a CTC layer whose tokens last for as long as they are spoken."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mctrain.features import FRAMES_PER_SECOND
from mctrain.text import BLANK

_PENALTY = 5.0


class Timing(nn.Module):
    """Plain CTC says each token in one spike, wherever it likes. So both training and aligning add
    a label prior: a blank on a loud frame pays a penalty, and so does a token on a quiet one."""

    def __init__(self, encoder_width: int, vocabulary: int, frame_seconds: float) -> None:
        super().__init__()
        self.stride = round(frame_seconds * FRAMES_PER_SECOND)
        self.logits = nn.Linear(encoder_width, vocabulary)
        with torch.no_grad():
            self.logits.bias[BLANK] = math.log(vocabulary)

    def forward(self, encoded: Tensor) -> Tensor:
        """(B, T, D) -> (B, T, V) log-probabilities, in float32."""
        return self.logits(encoded).log_softmax(dim=-1, dtype=torch.float32)

    def blank_prior(self, loudness: Tensor, frames: int) -> Tensor:
        """From (B, any) for each 10 ms to (B, T): how much the prior favours blank over a token."""
        loudness = F.pad(loudness, (0, frames * self.stride - loudness.shape[1]))
        return _PENALTY * (1 - 2 * loudness.unflatten(1, (frames, self.stride)).mean(dim=2))
