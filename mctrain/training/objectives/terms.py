"""What an objective takes and gives."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from mctrain.errors import require
from mctrain.lattice import TokenPath
from mctrain.losses import PrunedLossConfig
from mctrain.training.head_config import HeadConfig

_FIRST_PRUNED_WEIGHT = 0.1


@dataclass
class LossConfig(PrunedLossConfig):
    variant: str = "modified"  # a token takes a frame, as it does in search
    simple_weight: float = 0.5  # after the warm-up
    warmup_steps: int = 500

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("simple_weight", "warmup_steps"):
            require(0 <= getattr(self, name) < math.inf, name, "0 or more", getattr(self, name))

    def weights(self, step: int) -> dict[str, float]:
        """The bounds mean little until the simple loss has learnt, so it leads at first."""
        warm = min(1, step / self.warmup_steps) if self.warmup_steps else 1
        return {
            "simple": 1 + warm * (self.simple_weight - 1),
            "pruned": _FIRST_PRUNED_WEIGHT + warm * (1 - _FIRST_PRUNED_WEIGHT),
        }


@dataclass(frozen=True)
class Rows:
    """Encoded rows of a batch, with their transcripts. The lengths are on the CPU."""

    encoded: Tensor  # (B, T, D)
    frame_lengths: Tensor
    loudness: Tensor  # (B, frames) for each 10 ms
    targets: Tensor  # (B, U)
    target_lengths: Tensor

    def select(self, rows: Tensor) -> "Rows":
        """These rows, without the padding that only the others needed."""
        frame_lengths, target_lengths = self.frame_lengths[rows], self.target_lengths[rows]
        rows = rows.to(self.encoded.device, non_blocking=True)
        encoded = self.encoded[:, : int(frame_lengths.max())].index_select(0, rows)
        targets = self.targets[:, : int(target_lengths.max())].index_select(0, rows)
        return Rows(encoded, frame_lengths, self.loudness[rows], targets, target_lengths)

    @property
    def transcripts(self) -> tuple[Tensor, Tensor, Tensor]:
        """In the order that every loss takes them."""
        return self.targets, self.frame_lengths, self.target_lengths

    def feasible(self) -> Tensor:
        """Which rows have a loss. Training is filtered so that all do; validation is not."""
        return self.target_lengths.clamp(min=1) <= self.frame_lengths


@dataclass(frozen=True)
class Term:
    """One term of the loss, summed over some rows."""

    name: str
    value: Tensor
    weight: float
    skipped: Tensor | int = 0  # rows for which it was infinite
    # Where they were asked for, the pruned loss's best paths and its ranges (B, T, R).
    paths: Sequence[TokenPath | None] = ()
    ranges: Sequence[Tensor] = ()

    @classmethod
    def of_rows(cls, name: str, losses: Tensor, weight: float) -> Self:
        """From each row's loss. Those that have no path are left out, and counted."""
        impossible = losses.isinf()
        return cls(name, losses.masked_fill(impossible, 0).sum(), weight, impossible.sum())


@dataclass(frozen=True)
class Step:
    """What an objective knows besides the head and its rows."""

    number: int
    head: HeadConfig
    loss: LossConfig
    keeps_paths: bool = False


def weighted_sum(terms: Iterable[Term]) -> Tensor | None:
    """A term of weight 0 is left out, since it may be infinite. None if that leaves nothing."""
    weighted = [term.weight * term.value for term in terms if term.weight]
    return sum(weighted[1:], weighted[0]) if weighted else None
