"""A Conformer on utterances that are packed into one sequence of N frames, with one shape.

Each utterance starts on an even frame, so that the half-rate layers pair its own frames. A gap of
a frame or two follows it, which stands for the zero padding of the subsampling convolutions.
"""

from copy import deepcopy
from dataclasses import dataclass
from typing import Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mctrain.kernels.packed import depthwise as packed_depthwise
from mctrain.kernels.packed import range_attention
from mctrain.models.conformer import Conformer
from mctrain.models.conformer_layers import LOOKAHEAD, ConformerLayer, Subsampling
from mctrain.models.conformer_masks import LayerCache, rotary_angles
from mctrain.models.encoder import Chunking

WHOLE_UTTERANCES = Chunking(2**24, 0)


@dataclass(frozen=True)
class PackedMask:
    """A `FrameMask` for one row that holds many utterances. A frame of a gap sees itself alone."""

    spans: Tensor  # (2, N): where each frame's utterance starts and ends
    ranges: Tensor  # (4, N): the frames that it attends to, and those that attend to it
    rotation: tuple[Tensor, Tensor]

    @classmethod
    def at_stride(cls, stride: int, spans: Tensor, chunking: Tensor, head_width: int) -> Self:
        """`spans` and `chunking` (a chunk's frames, and those before it) are at the full rate."""
        spans = (spans[:, ::stride].contiguous() + stride - 1) // stride
        frames = torch.arange(spans.shape[1], dtype=spans.dtype, device=spans.device)
        (start, end), (size, left) = spans, chunking // stride
        chunk_start = start + (frames - start) // size * size
        first, after = start.maximum(chunk_start - left), end.minimum(chunk_start + size)
        seen_by = (
            torch.searchsorted(b, frames, right=True, out_int32=True) for b in (after, first)
        )
        ranges = torch.stack([first, after, *seen_by])
        return cls(spans, ranges, rotary_angles(frames - start, head_width))

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (part[0].transpose(0, 1).contiguous() for part in (query, key, value))
        return range_attention(query, key, value, self.ranges)[0].transpose(0, 1)[None]

    def convolve(
        self, x: Tensor, depthwise: nn.Conv2d, past: int, cache: LayerCache | None
    ) -> Tensor:
        weight = depthwise.weight.flatten(1).T.contiguous()
        convolved = packed_depthwise(x[0], weight, self.spans, past or weight.shape[0] // 2)
        return (convolved + depthwise.bias)[None]


class PackedConformer(nn.Module):
    """A twin of `encoder` that shares the memory of its weights, and gives its outputs.

    Its parameters are leaves of their own, so running it leaves the encoder's gradients, and any
    hooks that DDP has on them, alone.

    Args:
        encoder: The Conformer, on its device.
        is_compiled: Whether its layers go through `torch.compile`.
    """

    def __init__(self, encoder: Conformer, is_compiled: bool) -> None:
        super().__init__()
        aliases = {id(p): nn.Parameter(p.detach(), p.requires_grad) for p in encoder.parameters()}
        self.twin = deepcopy(encoder, aliases)
        self.subsample, self.run_layer = Subsampling.forward, ConformerLayer.forward
        if is_compiled:
            self.subsample = torch.compile(self.subsample, dynamic=False, fullgraph=True)
            self.run_layer = torch.compile(self.run_layer, dynamic=False, fullgraph=True)
        self.layers = layers = cast(list[ConformerLayer], list(self.twin.layers))
        self.dropout_rate = cast(nn.Dropout, layers[0].dropout).p
        self.dropout = _Dropout(next(encoder.parameters()).new_zeros(()))
        for layer in layers:
            layer.dropout = self.dropout if self.dropout_rate else nn.Identity()

    def set_dropout(self, is_on: bool) -> None:
        self.dropout.rate.fill_(self.dropout_rate if is_on else 0)

    def forward(self, inputs: Tensor, tables: Tensor, chunking: Tensor) -> Tensor:
        """From normalised features (4N, bins) to (N, D).

        Args:
            inputs: The packed features.
            tables: (3, N) in int32: where each frame's utterance starts and ends, and whether it
                is speech and not a gap.
            chunking: (2,) in int32: the fields of a `Chunking`.
        """
        encoder, spans, is_speech = self.twin, tables[:2], tables[2] > 0
        if encoder.streams:  # its subsampling looks only ahead, within the utterance's own inputs
            x = self.subsample(encoder.subsampling, F.pad(inputs, (0, 0, 0, LOOKAHEAD))[None])
        else:
            x = self.subsample(encoder.subsampling, inputs[None], is_speech)
        return encoder.run_layers(
            x,
            lambda stride: PackedMask.at_stride(stride, spans, chunking, encoder.head_width),
            is_speech[None, 1::2],
            lambda number, x, mask: self.run_layer(self.layers[number], x, mask),
        )[0]


class _Dropout(nn.Module):
    """Its rate is a tensor, so one CUDA graph serves with dropout and without."""

    def __init__(self, rate: Tensor) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        is_kept = torch.rand(x.shape, device=x.device) >= self.rate
        return x * is_kept / (1 - self.rate)
