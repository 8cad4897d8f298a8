"""Optimisers and learning-rate schedules."""

from mctrain.training.optim.muon import MuonAdamW
from mctrain.training.optim.schedules import Cosine, Noam, Schedule, WarmupStableDecay

__all__ = ["Cosine", "MuonAdamW", "Noam", "Schedule", "WarmupStableDecay"]
