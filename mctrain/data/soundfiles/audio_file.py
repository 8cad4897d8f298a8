"""An open audio file, whichever library decodes it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

TOLERANCE_SECONDS = 0.1  # by which audio may be shorter or longer than its manifest says
_LOUDEST_FLOAT = 16  # 24 dB over full scale: more than any headroom, and less than 16-bit speech


class AudioFault(Exception):
    """Why a file cannot be used, in words that follow its name."""


class AudioFile(ABC):
    """Samples are float32 arrays of (samples, channels), with a full scale of 1."""

    rate: int
    channels: int
    knows_length: bool  # whether `length` is free. If not, it decodes the whole file

    @abstractmethod
    def length(self) -> int:
        """In samples. A file that was cut short gives the length that it should have had."""

    @abstractmethod
    def read(self, first: int, count: int) -> np.ndarray:
        """`count` samples from the sample `first`, or fewer at the file's end."""

    @abstractmethod
    def blocks(self, size: int) -> Iterator[np.ndarray]:
        """The whole file, about `size` samples at a time."""

    def cut_short(self, held: int, stated: int) -> AudioFault:
        return AudioFault(
            f"ends after {held / self.rate:.2f} s, but its header says {stated / self.rate:.2f} s: "
            "it is cut short"
        )


def check_values(samples: np.ndarray) -> np.ndarray:
    """Refuse floats that cannot be audio with a full scale of 1."""
    peak = np.abs(samples).max(initial=0)
    if not np.isfinite(peak):
        raise AudioFault("holds NaN or infinite samples")
    if peak > _LOUDEST_FLOAT:
        raise AudioFault(
            f"holds float samples of up to {peak:,.0f}, where full scale is 1. If they are on the "
            "16-bit scale, divide them by 32768"
        )
    return samples
