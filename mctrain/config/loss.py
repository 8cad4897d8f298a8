"""The settings of the transducer loss in training."""

import math
from dataclasses import dataclass

from mctrain.errors import require
from mctrain.losses import PrunedLossConfig

_FIRST_PRUNED_WEIGHT = 0.1


@dataclass
class LossConfig(PrunedLossConfig):
    variant: str = "modified"  # a token takes a frame, as it does in search
    simple_weight: float = 0.5  # after the warm-up
    warmup_steps: int = 500
    sigma: float = 0.0  # taken off each arc of a TDT, which favours long durations

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("simple_weight", "warmup_steps", "sigma"):
            require(0 <= getattr(self, name) < math.inf, name, "0 or more", getattr(self, name))

    def weights(self, step: int) -> dict[str, float]:
        """The bounds mean little until the simple loss has learnt, so it leads at first."""
        warm = min(1, step / self.warmup_steps) if self.warmup_steps else 1
        return {
            "simple": 1 + warm * (self.simple_weight - 1),
            "pruned": _FIRST_PRUNED_WEIGHT + warm * (1 - _FIRST_PRUNED_WEIGHT),
        }
