"""The settings of the optimiser and its schedule."""

import math
from dataclasses import dataclass

from mctrain.errors import require


@dataclass(frozen=True)
class OptimConfig:
    lr: float = 3e-3
    encoder_lr_scale: float = 1.0
    weight_decay: float = 0.01
    warmup_steps: int = 200
    decay_share: float = 0.5  # the last part of the run, over which the rate falls to zero

    def __post_init__(self) -> None:
        require(0 < self.lr < math.inf, "lr", "positive", self.lr)
        for name in ("encoder_lr_scale", "weight_decay", "warmup_steps"):
            require(0 <= getattr(self, name) < math.inf, name, "0 or more", getattr(self, name))
        require(0 < self.decay_share <= 1, "decay_share", "above 0, at most 1", self.decay_share)
