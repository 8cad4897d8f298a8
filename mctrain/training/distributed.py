"""Sums for each corpus, over all ranks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor


class Tally:
    """Ranks see different corpora in a step, so they cannot sync whatever each happens to log."""

    def __init__(self, corpora: Sequence[str]) -> None:
        self._corpora = corpora
        self._sums: dict[tuple[str, str], Tensor | float] = {}

    def add(self, corpus: str, amounts: Mapping[str, Tensor | float]) -> None:
        for quantity, amount in amounts.items():
            value = amount.detach() if isinstance(amount, Tensor) else amount
            self._sums[corpus, quantity] = self._sums.get((corpus, quantity), 0) + value

    def collect(self, trainer: pl.Trainer) -> dict[str, dict[str, float]]:
        """The sums since the last call, which every rank must make. What was never added is 0."""
        own, self._sums = {key: float(value) for key, value in self._sums.items()}, {}
        sums: dict[str, dict[str, float]] = {corpus: defaultdict(float) for corpus in self._corpora}
        for ranks_own in from_all_ranks(trainer, own):
            for (corpus, quantity), value in ranks_own.items():
                sums[corpus][quantity] += value
        return sums


def from_all_ranks(trainer: pl.Trainer, own: Any) -> list[Any]:
    gathered = [own] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(gathered, own)
    return gathered
