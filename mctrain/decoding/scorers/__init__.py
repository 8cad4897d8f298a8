"""What beam search adds to a hypothesis's score: n-gram models, and phrases to boost."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any, Self

import torch
from torch import Tensor

from mctrain.kernels.trie import TrieTables


class Scorer(ABC):
    """A deterministic automaton over tokens, whose states are int64. It takes N of them at once."""

    start: int

    @abstractmethod
    def step(self, states: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the score of each of `tokens`, and the state that it leads to.

        `states` and `tokens` are both (N,M). Without `tokens`, (N,1) states give (N,V): for all.
        """

    @abstractmethod
    def final(self, states: Tensor) -> Tensor:
        """Return the score for ending in each of `states`."""

    def on(self, device: torch.device) -> Self:
        """Return it with its tables on `device`. They are copied once."""
        if device.type == "cpu":
            return self
        copies = vars(self).setdefault("_copies", {})
        if device not in copies:
            moved = copy(self)
            vars(moved).update({name: _moved(x, device) for name, x in vars(self).items()})
            copies[device] = moved
        return copies[device]


def of_tokens(table: Tensor, tokens: Tensor | None) -> Tensor:
    """Return the entries of `table` (V) for the `tokens` of a step."""
    return table if tokens is None else table.take(tokens)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, TrieTables):
        return TrieTables._make(_moved(x, device) for x in value)
    if isinstance(value, list):
        return [_moved(x, device) for x in value]
    if isinstance(value, Scorer):
        return value.on(device)
    return value.to(device, non_blocking=True) if isinstance(value, Tensor) else value
