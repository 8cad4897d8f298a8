"""What training minimises: each corpus's rows go to its head, and through the pruned loss."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from mctrain.errors import require
from mctrain.losses import PrunedLossConfig, pruned_loss_step
from mctrain.models.head import Head

_FIRST_PRUNED_WEIGHT = 0.1


@dataclass
class LossConfig(PrunedLossConfig):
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
    targets: Tensor  # (B, U)
    target_lengths: Tensor

    def select(self, rows: Tensor) -> "Rows":
        """These rows, without the padding that only the others needed."""
        frame_lengths, target_lengths = self.frame_lengths[rows], self.target_lengths[rows]
        rows = rows.to(self.encoded.device, non_blocking=True)
        encoded = self.encoded[:, : int(frame_lengths.max())].index_select(0, rows)
        targets = self.targets[:, : int(target_lengths.max())].index_select(0, rows)
        return Rows(encoded, frame_lengths, targets, target_lengths)

    def feasible(self) -> Tensor:
        """Which rows have a loss. Training is filtered so that all do; validation is not."""
        return self.target_lengths.clamp(min=1) <= self.frame_lengths


def head_losses(head: Head, rows: Rows, config: LossConfig) -> dict[str, Tensor]:
    """Each term of the loss, summed over the rows."""
    losses = pruned_loss_step(
        head.encoder_projection(rows.encoded),
        head.predictor(head.predictor.contexts(rows.targets)),
        rows.targets,
        rows.frame_lengths,
        rows.target_lengths,
        simple_encoder=head.simple_encoder,
        simple_predictor=head.simple_predictor,
        joiner=head.joiner,
        config=config,
    )
    return {"simple": losses.simple, "pruned": losses.pruned}


def weighted_sum(terms: Iterable[tuple[float, Tensor]]) -> Tensor | None:
    """A term of weight 0 is left out, since it may be infinite. None if that leaves nothing."""
    weighted = [weight * term for weight, term in terms if weight]
    return sum(weighted[1:], weighted[0]) if weighted else None
