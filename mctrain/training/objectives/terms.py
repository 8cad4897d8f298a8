"""What an objective takes and gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from mctrain.config.heads import HeadConfig
from mctrain.config.loss import LossConfig
from mctrain.lattice import TokenPath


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
