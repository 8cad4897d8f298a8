"""The optimiser and its learning rate."""

from typing import Any

from mctrain.config.optim import OptimConfig
from mctrain.models.recognizer import Recognizer
from mctrain.training.muon import MuonAdamW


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
