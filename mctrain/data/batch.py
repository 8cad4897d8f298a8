"""What a sampler chooses, and the batch that a model sees."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.features.pending import PendingFeatures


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
    rows: Mapping[str, np.ndarray] = field(default_factory=dict)  # by corpus: cuts not yet parsed

    def parsed(self, corpora: Mapping[str, Corpus]) -> Self:
        """With its `rows` of `corpora` as utterances."""
        cuts = [u for name, rows in self.rows.items() for u in corpora[name].utterances(rows)]
        return replace(self, utterances=self.utterances + cuts, rows={})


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
    sources: Tensor | None = None  # for `pack`, while the features are pending


def pack(inputs: Tensor, sources: Tensor) -> Tensor:
    """From (B, T, bins) to one sequence: the frames at `sources`. Frame B * T is zeros."""
    return F.pad(inputs.flatten(0, 1), (0, 0, 0, 1)).index_select(0, sources)


@dataclass(frozen=True)
class Batch:
    """B rows. There are none if all were skipped, or an epoch had too few for every rank.

    Only the inputs go to the device. The host works out all that depends on the rest.
    While the features are `pending`, `inputs` and `loudness` hold only their shapes.
    `to` then computes both, on its device.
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
    pending: PendingFeatures | None = None

    @property
    def padded_length(self) -> int:
        """The length to which the rows are padded, for the losses if not for the encoder."""
        return self.packing.padded_length if self.packing else self.inputs.shape[1]

    def row_inputs(self, row: int) -> Tensor:
        """One row's inputs, without padding."""
        inputs = self.inputs[self.packing.offsets[row] :] if self.packing else self.inputs[row]
        return inputs[: int(self.input_lengths[row])]

    def to(self, device: torch.device, non_blocking: bool = True) -> Self:
        batch = self._moved(lambda values: values.to(device, non_blocking=non_blocking))
        if not self.pending:
            return batch
        inputs, loudness = self.pending.compute(device)
        if (packing := batch.packing) and packing.sources is not None:
            inputs, packing = pack(inputs, packing.sources), replace(packing, sources=None)
        inputs = inputs.contiguous()
        return replace(batch, inputs=inputs, loudness=loudness, packing=packing, pending=None)

    def pin_memory(self) -> Self:
        pending = self.pending and self.pending.pin_memory()
        return replace(self._moved(Tensor.pin_memory), pending=pending)

    def _moved(self, move: Callable[[Tensor], Tensor]) -> Self:
        if packing := self.packing:
            tensors = {k: move(v) for k, v in vars(packing).items() if isinstance(v, Tensor)}
            packing = replace(packing, **tensors)  # type: ignore[arg-type]
        inputs = self.inputs if self.pending else move(self.inputs)
        return replace(self, inputs=inputs, packing=packing)
