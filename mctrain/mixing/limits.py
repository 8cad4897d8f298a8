"""What fits in a batch, and which cuts can be trained on at all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mctrain.mixing.config import BatchConfig

FRAMES_PER_SECOND = 100
_ROUNDING = 1e-6  # 1.1 s is 110 frames, though 1.1 * 100 > 110
SLOT_FRAMES = 8  # a packed utterance starts on a whole frame of a Conformer's half-rate layers
_GAP_FRAMES = 512  # by which a packed batch is longer than batch.max_seconds


def to_frames(seconds: np.ndarray) -> np.ndarray:
    """Durations in 10 ms frames, the planner's unit. Rounding up keeps the limits hard."""
    return np.ceil(seconds * FRAMES_PER_SECOND - _ROUNDING).astype(np.int32)


def packed_slots(frames: Any) -> Any:
    """The frames that utterances take in a packed sequence, each with the gap that follows it."""
    return (frames // SLOT_FRAMES + 1) * SLOT_FRAMES


@dataclass(frozen=True)
class Limits:
    config: BatchConfig
    speeds: Sequence[float]
    encoder_frames: Callable[[np.ndarray], np.ndarray]  # the encoder's length rule, from seconds

    @property
    def max_frames(self) -> int:
        return int(self.config.max_seconds * FRAMES_PER_SECOND + _ROUNDING)

    @property
    def packed_frames(self) -> int:
        """The one length of packed batches. It binds on every device, so all have one plan."""
        return (self.max_frames + _GAP_FRAMES) // SLOT_FRAMES * SLOT_FRAMES

    def audio_capacity(self, frames: Any) -> Any:
        """How many rows of these frames fit, both padded and packed."""
        rows = self.max_frames // np.maximum(frames, 1, dtype=np.int64)
        if self.config.size_rules is not None:  # the packed length then follows the rules
            return rows
        return np.minimum(rows, self.packed_frames // packed_slots(frames))

    def capacity(self, frames: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """How many rows a batch can have if they are padded to these frames and tokens."""
        rows = self.audio_capacity(frames)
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
