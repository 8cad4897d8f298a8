"""Packs a batch's utterances into one sequence of a fixed length, in the loader."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mctrain.data.batch import Batch, Packing, pack
from mctrain.mixing.limits import packed_slots


@dataclass(frozen=True)
class Packer:
    """A collate function. A batch that is empty or does not fit stays padded.

    Args:
        length: Of the packed features, in frames of 10 ms.
        stride: The input frames for each frame of the encoder.
        output_lengths: The encoder's rule for its number of frames.
    """

    length: int
    stride: int
    output_lengths: Callable[[Tensor], Tensor]

    def __call__(self, batch: Batch) -> Batch:
        lengths = batch.input_lengths.numpy()
        slots, frames = packed_slots(lengths), self.output_lengths(batch.input_lengths).numpy()
        if not frames.any() or slots.sum() > self.length:
            return batch
        offsets = np.cumsum(slots) - slots
        padded_length = batch.inputs.shape[1]
        sources = np.full(self.length, len(lengths) * padded_length)
        for row, (offset, length) in enumerate(zip(offsets, lengths, strict=True)):
            sources[offset : offset + length] = row * padded_length + np.arange(length)
        starts, size = offsets // self.stride, self.length // self.stride
        places = starts[:, None] + np.arange(frames.max())
        is_speech = places < (starts + frames)[:, None]
        tables = np.stack([np.arange(size), np.arange(size) + 1, np.zeros(size)]).astype(np.int32)
        by_row = np.stack([starts, starts + frames, np.ones_like(starts)])
        tables[:, places[is_speech]] = np.repeat(by_row, frames, axis=1)
        packing = Packing(
            torch.from_numpy(tables),
            torch.from_numpy(places.clip(max=size - 1)),
            tuple(offsets.tolist()),
            padded_length,
        )
        if batch.pending:
            return replace(batch, packing=replace(packing, sources=torch.from_numpy(sources)))
        return replace(batch, inputs=pack(batch.inputs, torch.from_numpy(sources)), packing=packing)
