"""What fits in a batch, and which cuts can be trained on at all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mctrain.mixing.config import BatchConfig

FRAMES_PER_SECOND = 100
_ROUNDING = 1e-6  # 1.1 s is 110 frames, though 1.1 * 100 > 110


def to_frames(seconds: np.ndarray) -> np.ndarray:
    """Durations in 10 ms frames, the planner's unit. Rounding up keeps the limits hard."""
    return np.ceil(seconds * FRAMES_PER_SECOND - _ROUNDING).astype(np.int32)


@dataclass(frozen=True)
class Limits:
    config: BatchConfig
    speeds: Sequence[float]
    encoder_frames: Callable[[np.ndarray], np.ndarray]  # the encoder's length rule, from seconds

    @property
    def max_frames(self) -> int:
        return int(self.config.max_seconds * FRAMES_PER_SECOND + _ROUNDING)

    def capacity(self, frames: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """How many rows a batch can have if they are padded to these frames and tokens."""
        rows = self.max_frames // np.maximum(frames, 1, dtype=np.int64)
        if self.config.max_tokens:
            rows = np.minimum(rows, self.config.max_tokens // np.maximum(tokens, 1, dtype=np.int64))
        if self.config.max_lattice:
            cells = self.encoder_frames(frames / FRAMES_PER_SECOND) * tokens
            rows = np.minimum(rows, self.config.max_lattice // np.maximum(cells, 1))
        return rows

    def capacity_of(self, frames: int, tokens: int) -> int:
        return int(self.capacity(np.array([frames]), np.array([tokens]))[0])

    def faults(
        self,
        seconds: np.ndarray,
        tokens: np.ndarray,
        min_frames: np.ndarray,
        perturbable: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """For each reason to leave a cut out, whether it holds at any of the speeds."""
        longest = to_frames(np.where(perturbable, seconds / min(self.speeds), seconds))
        shortest = np.where(perturbable, seconds / max(self.speeds), seconds)
        faults = {
            "empty text": tokens == 0,
            "under batch.min_cut_seconds": seconds < self.config.min_cut_seconds,
            "over batch.max_cut_seconds": seconds > self.config.max_cut_seconds,
            "too few frames for its text": min_frames > self.encoder_frames(shortest),
            "too large for a batch": self.capacity(longest, tokens) == 0,
        }
        if rules := self.config.parsed_size_rules():
            # Left in, they would be discarded in every epoch, and the shares would not hold.
            sizes = (to_frames(np.where(perturbable, seconds / s, seconds)) for s in self.speeds)
            struck = [self.capacity(frames, tokens) < rules.smallest(frames) for frames in sizes]
            faults["too large for any size in batch.size_rules"] = np.any(struck, axis=0)
        return faults
