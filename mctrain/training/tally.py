"""Sums for each corpus, in a table of one shape on every rank."""

from collections.abc import Mapping, Sequence

import torch
from pytorch_lightning.strategies import Strategy
from torch import Tensor


class Tally:
    """Ranks see different corpora in a step, so they cannot sync whatever each happens to log."""

    def __init__(self, corpora: Sequence[str], quantities: Sequence[str]) -> None:
        self._corpora, self._quantities = corpora, quantities
        self._sums: dict[tuple[str, str], Tensor | float] = {}

    def add(self, corpus: str, amounts: Mapping[str, Tensor | float]) -> None:
        for quantity, amount in amounts.items():
            value = amount.detach() if isinstance(amount, Tensor) else amount
            self._sums[corpus, quantity] = self._sums.get((corpus, quantity), 0) + value

    def collect(self, strategy: Strategy) -> dict[str, dict[str, float]]:
        """The sums over all ranks since the last call, which every rank must make."""
        own = [[float(self._sums.get((c, q), 0)) for q in self._quantities] for c in self._corpora]
        self._sums.clear()
        table = strategy.reduce(torch.tensor(own, device=strategy.root_device), reduce_op="sum")
        return {
            corpus: dict(zip(self._quantities, row, strict=True))
            for corpus, row in zip(self._corpora, table.tolist(), strict=True)
        }
