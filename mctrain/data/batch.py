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
    step_corpora: frozenset[str] = frozenset()  # those that any rank has in this step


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
    text: str = ""


@dataclass(frozen=True)
class Packing:
    """Where a batch's rows lie in one sequence of N encoder frames."""

    tables: Tensor  # (3, N): where each frame's utterance starts and ends, and if it is speech
    frames: Tensor  # (B, T): each row's frames among the N, with any others as its padding
    offsets: tuple[int, ...]  # where each row's inputs start
    padded_length: int  # that the inputs had before


@dataclass(frozen=True)
class Batch:
    """B rows. There are none if all were skipped, or an epoch had too few for every rank.

    Only the inputs go to the device. The host works out all that depends on the rest.
    """

    inputs: Tensor  # (B, frames, bins) or (B, samples). With a `packing`, (frames, bins)
    input_lengths: Tensor  # (B,)
    loudness: Tensor  # (B, frames) for each 10 ms, from before any masks
    targets: Tensor  # (B, U), in the tokens of each row's own head
    target_lengths: Tensor  # (B,)
    origins: tuple[str, ...]  # each row's corpus
    ids: tuple[str, ...]
    texts: tuple[str, ...]  # normalised, and never through a tokenizer
    seconds: tuple[float, ...]  # as recorded
    position: Position | None
    skipped: tuple[Skipped, ...] = ()
    packing: Packing | None = None

    @property
    def padded_length(self) -> int:
        """The length to which the rows are padded, for the losses if not for the encoder."""
        return self.packing.padded_length if self.packing else self.inputs.shape[1]

    def row_inputs(self, row: int) -> Tensor:
        """One row's inputs, without padding."""
        inputs = self.inputs[self.packing.offsets[row] :] if self.packing else self.inputs[row]
        return inputs[: int(self.input_lengths[row])]

    def to(self, device: torch.device, non_blocking: bool = True) -> Self:
        return self._moved(lambda values: values.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._moved(Tensor.pin_memory)

    def _moved(self, move: Callable[[Tensor], Tensor]) -> Self:
        if packing := self.packing:
            packing = replace(packing, tables=move(packing.tables), frames=move(packing.frames))
        return replace(self, inputs=move(self.inputs), packing=packing)
