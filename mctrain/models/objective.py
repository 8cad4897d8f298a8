"""What a head's losses are given, and how a plug-in adds a loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

from torch import Tensor, nn

from mctrain.plugins import Registry


@dataclass(frozen=True)
class Rows:
    """Encoded rows of a batch, with their transcripts. Lengths and targets are on the host."""

    encoded: Tensor  # (B, T, D)
    frame_lengths: Tensor  # (B,)
    loudness: Tensor  # (B, frames) for each 10 ms, where the features were computed
    targets: Tensor  # (B, U)
    target_lengths: Tensor  # (B,)

    def select(self, rows: Tensor) -> Self:
        """These rows, without the padding that only the others needed."""
        frame_lengths, target_lengths = self.frame_lengths[rows], self.target_lengths[rows]
        encoded = self.encoded[:, : int(frame_lengths.max())]
        places = rows.to(encoded.device, non_blocking=True)
        encoded = encoded.index_select(0, places)
        loudness = self.loudness.index_select(0, rows if self.loudness.is_cpu else places)
        targets = self.targets[rows, : int(target_lengths.max())]
        return type(self)(encoded, frame_lengths, loudness, targets, target_lengths)

    @property
    def transcripts(self) -> tuple[Tensor, Tensor, Tensor]:
        """In the order that every loss takes them."""
        return self.targets, self.frame_lengths, self.target_lengths

    def feasible(self) -> Tensor:
        """Which rows have a loss. Training is filtered so that all do; validation is not."""
        return self.target_lengths.clamp(min=1) <= self.frame_lengths


class Objective(nn.Module, ABC):
    """A further loss of a head, which `head.objectives.NAME.weight` turns on.

    It is built as `cls(encoder_width, vocabulary, **settings)`, from the other keys of that
    section. Any weights that it has are trained and stored with the head.
    """

    def __init__(self, encoder_width: int, vocabulary: int) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, rows: Rows) -> Tensor:
        """(B,): each row's loss, summed over its frames. An infinite one is left out."""


def _check(name: str, objective: type[Objective]) -> None:
    if not (isinstance(objective, type) and issubclass(objective, Objective)):
        raise ValueError(f"the objective {name} must be a subclass of Objective; got {objective}")
    if name in ("pruned", "simple", "ctc", "mmi", "timing") or not name.isidentifier():
        raise ValueError(f"an objective cannot be named {name!r}")


OBJECTIVES = Registry[type[Objective]]("mctrain.objectives", _check)


def register_objective(name: str, objective: type[Objective]) -> None:
    """Make a loss available to every head.

    Args:
        name: Its key under `head.objectives`. It is logged as `train/NAME_loss/CORPUS`.
        objective: A subclass of `Objective`.
    """
    OBJECTIVES.register(name, objective)
