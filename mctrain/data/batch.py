"""What a sampler chooses, and the batch that a model sees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from mctrain.data.audio import Utterance


@dataclass(frozen=True)
class Position:
    """Where in training a batch comes."""

    epoch: int
    step: int  # within the epoch
    epoch_done: float  # the share of the epoch that came before it
    seed: int  # for all that is random about the batch


@dataclass(frozen=True)
class Request:
    """What a sampler chose for one rank's batch."""

    utterances: list[Utterance]
    speeds: list[float] | None = None
    padded_frames: int | None = None  # set where shapes are fixed; else the longest row decides
    position: Position | None = None  # None outside training


@dataclass(frozen=True)
class Skipped:
    """A cut that could not be loaded."""

    corpus: str
    id: str
    reason: str
    words: int = 0  # in its text


@dataclass(frozen=True)
class Batch:
    """B rows. There are none if all were skipped, or an epoch had too few for every rank."""

    inputs: Tensor  # (B, frames, bins), or (B, samples)
    input_lengths: Tensor  # (B,). Lengths stay on the CPU, so that reading them stalls no device
    loudness: Tensor  # (B, frames) for each 10 ms, from before any masks
    targets: Tensor  # (B, U), in the tokens of each row's own head
    target_lengths: Tensor  # (B,)
    origins: tuple[str, ...]  # each row's corpus
    ids: tuple[str, ...]
    texts: tuple[str, ...]  # normalised, and never through a tokenizer
    seconds: tuple[float, ...]  # as recorded
    position: Position | None
    skipped: tuple[Skipped, ...] = ()

    def rows_by_origin(self) -> dict[str, Tensor]:
        rows: dict[str, list[int]] = {}
        for row, origin in enumerate(self.origins):
            rows.setdefault(origin, []).append(row)
        return {origin: torch.tensor(numbers) for origin, numbers in rows.items()}

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        return self._moved(lambda values: values.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._moved(Tensor.pin_memory)

    def _moved(self, move: Callable[[Tensor], Tensor]) -> Self:
        inputs, loudness, targets = map(move, (self.inputs, self.loudness, self.targets))
        return replace(self, inputs=inputs, loudness=loudness, targets=targets)
