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
    encoder_lr_scale: float = 1.0
    weight_decay: float = 0.01
    warmup_steps: int = 200
    decay_share: float = 0.5  # the last part of the run, over which the rate falls to zero

    def __post_init__(self) -> None:
        require(0 < self.lr < math.inf, "lr", "positive", self.lr)
        for name in ("encoder_lr_scale", "weight_decay", "warmup_steps"):
            require(0 <= getattr(self, name) < math.inf, name, "0 or more", getattr(self, name))
        require(0 < self.decay_share <= 1, "decay_share", "above 0, at most 1", self.decay_share)

    def learning_rate(self, step: int, run_done: float) -> float:
        """Up in a straight line, level, then down in a straight line. It keeps no state."""
        if step < self.warmup_steps:
            return self.lr * (step + 1) / self.warmup_steps
        return self.lr * min(1, max(0, 1 - run_done) / self.decay_share)


def build_optimizer(model: Recognizer, config: OptimConfig) -> MuonAdamW:
    """Muon for the encoder's matrices, and AdamW for the rest. Biases and norms do not decay."""
    encoder, heads = list(model.encoder.parameters()), list(model.heads.parameters())
    groups: list[dict[str, Any]] = [{"params": [p for p in encoder if p.ndim == 2], "muon": True}]
    rest = [p for p in encoder if p.ndim != 2]
    # Each group is in the model's order, by which a checkpoint's state finds its weights.
    for own in [rest + heads] if config.encoder_lr_scale == 1 else [rest, heads]:
        groups += [
            {"params": [p for p in own if p.ndim > 1]},
            {"params": [p for p in own if p.ndim <= 1], "weight_decay": 0.0},
        ]
    for number, group in enumerate(groups):
        # Lightning refuses to clip gradients if the optimiser as a whole is marked as fused.
        group.update(fused=True, scale=config.encoder_lr_scale if number < 3 else 1)
    return MuonAdamW(groups, config.lr, (0.9, 0.98), weight_decay=config.weight_decay)
