"""The optimiser and its learning rate."""

import math
from dataclasses import dataclass
from typing import Any

from mctrain.errors import require
from mctrain.models.recognizer import Recognizer
from mctrain.training.muon import MuonAdamW


@dataclass(frozen=True)
class OptimConfig:
    lr: float = 3e-3
    weight_decay: float = 0.01
    warmup_steps: int = 200
    decay_share: float = 0.5  # the last part of the run, over which the rate falls to zero

    def __post_init__(self) -> None:
        require(0 < self.lr < math.inf, "lr", "positive", self.lr)
        for name in ("weight_decay", "warmup_steps"):
            require(0 <= getattr(self, name) < math.inf, name, "0 or more", getattr(self, name))
        require(0 < self.decay_share <= 1, "decay_share", "above 0, at most 1", self.decay_share)

    def learning_rate(self, step: int, run_done: float) -> float:
        """Up in a straight line, level, then down in a straight line. It keeps no state."""
        if step < self.warmup_steps:
            return self.lr * (step + 1) / self.warmup_steps
        return self.lr * min(1, max(0, 1 - run_done) / self.decay_share)


def build_optimizer(model: Recognizer, config: OptimConfig) -> MuonAdamW:
    """Muon for the encoder's matrices, and AdamW for the rest. Biases and norms do not decay."""
    hidden = {p: None for p in model.encoder.parameters() if p.ndim == 2}
    others = [p for p in model.parameters() if p not in hidden]
    groups: list[dict[str, Any]] = [
        {"params": list(hidden), "muon": True},
        {"params": [p for p in others if p.ndim > 1]},
        {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return MuonAdamW(groups, config.lr, (0.9, 0.98), weight_decay=config.weight_decay, foreach=True)
