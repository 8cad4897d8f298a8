"""A packed Conformer whose forward and backward passes are each one replay of a graph."""

from dataclasses import astuple
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mctrain.data.batch import Batch, Packing
from mctrain.models.conformer import Conformer
from mctrain.models.encoder import Chunking
from mctrain.models.packed_conformer import WHOLE_UTTERANCES, PackedConformer
from mctrain.models.recognizer import Recognizer
from mctrain.training.fast_path.cuda_graphs import GraphRecorder


class GraphedEncoder:
    """Stands in for `model`'s forward pass. A batch's backward pass must precede the next batch.

    Args:
        model: On its device, where its weights must then stay.
        sample: A packed batch on that device. All others have its shape.
        dtype: That of autocast, or None for float32.
        is_compiled: Whether the layers go through `torch.compile`.
    """

    def __init__(
        self, model: Recognizer, sample: Batch, dtype: torch.dtype | None, is_compiled: bool
    ) -> None:
        self.weights = [p for p in model.encoder.parameters() if p.requires_grad]
        self._packed = packed = PackedConformer(cast(Conformer, model.encoder), is_compiled)
        twins = [p for p in packed.parameters() if p.requires_grad]
        self._inputs, self._tables = sample.inputs.clone(), _packing(sample).tables.clone()
        self._chunking = self._tables.new_tensor(astuple(WHOLE_UTTERANCES))
        self._settings: tuple[Chunking, bool] | None = None
        self.output_grad = sample.inputs.new_zeros(self._tables.shape[1], model.encoder.width)

        def forward() -> Tensor:
            # Autocast's cache would hold weights from before the capture.
            cast_down = torch.autocast(model.device.type, dtype, bool(dtype), cache_enabled=False)
            with torch.enable_grad(), cast_down:
                return packed(model.normalized(self._inputs), self._tables, self._chunking)

        def backward(output: Tensor) -> Tensor:
            gradients = torch.autograd.grad(output, twins, self.output_grad)
            return torch.cat([gradient.flatten() for gradient in gradients])

        recorder = GraphRecorder(model.device)
        recorder.warm_up((lambda: backward(forward())) if twins else forward)
        self.replay_forward, output = recorder.capture(forward)
        if twins:
            self.replay_backward, self.gradients = recorder.capture(lambda: backward(output))
        self.output = output.detach()

    def __call__(self, batch: Batch, chunking: Chunking | None, has_dropout: bool) -> Tensor:
        """(B, T, D) for a packed batch, with anything in the padding."""
        packing, chunking = _packing(batch), chunking or WHOLE_UTTERANCES
        self._inputs.copy_(batch.inputs)
        self._tables.copy_(packing.tables)
        if self._settings != (chunking, has_dropout):
            self._settings = chunking, has_dropout
            self._packed.set_dropout(has_dropout)
            for place, frames in zip(self._chunking, astuple(chunking), strict=True):
                place.fill_(frames)
        frames = _Replay.apply(self, *self.weights).index_select(0, packing.frames.flatten())
        return frames.unflatten(0, packing.frames.shape)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, encoder: GraphedEncoder, *weights: Tensor) -> Tensor:
        ctx.encoder = encoder
        encoder.replay_forward()
        return encoder.output.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        encoder: GraphedEncoder = ctx.encoder
        encoder.output_grad.copy_(output_grad)
        encoder.replay_backward()
        # Autograd keeps what it is given as `.grad`, which the next micro-batch would overwrite.
        parts = encoder.gradients.clone().split([weight.numel() for weight in encoder.weights])
        return None, *map(Tensor.view_as, parts, encoder.weights)


def _packing(batch: Batch) -> Packing:
    if batch.packing is None:
        raise ValueError("batch must be packed")
    return batch.packing
