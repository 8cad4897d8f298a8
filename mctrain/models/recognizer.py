"""The whole network: feature normalisation, one encoder, and any number of heads."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mctrain.errors import UserError, suggest
from mctrain.features.frontend import Frontend
from mctrain.features.level import normalize_level
from mctrain.models.encoder import Chunking, Encoder
from mctrain.models.head import Head, HeadSpec
from mctrain.models.precision import without_cudnn


@dataclass(frozen=True)
class ModelSpec:
    """All but the weights."""

    frontend: Frontend
    encoder: Any  # an EncoderConfig, whose class its `kind` names
    heads: list[HeadSpec]
    segment_seconds: float = 30.0  # long audio is split into segments of this length
    normalizes_level: bool = (
        False  # whether most of each frame's level is taken out of its features
    )


class Recognizer(nn.Module):
    input_mean: Tensor
    input_std: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, self.frontend = spec, spec.frontend
        self.register_buffer("input_mean", torch.zeros(spec.frontend.row_shape))
        self.register_buffer("input_std", torch.ones(spec.frontend.row_shape))
        self.encoder: Encoder = spec.encoder.build(spec.frontend.mel_bins)
        shape = self.encoder.width, self.encoder.frame_seconds
        self._by_name = {head.name: Head(head, *shape) for head in spec.heads}
        self.heads = nn.ModuleList(self._by_name.values())  # a ModuleDict would refuse some names

    def forward(
        self, inputs: Tensor, input_lengths: Tensor, chunking: Chunking | None = None
    ) -> tuple[Tensor, Tensor]:
        """The encoder's output (B, T, D), and each row's frames (B,) on the CPU."""
        lengths = self.encoder.output_lengths(input_lengths)
        if not lengths.any():
            return inputs.new_zeros(len(inputs), 0, self.encoder.width), lengths
        with self.for_varied_shapes():
            return self.encoder(self.normalized(inputs), input_lengths, chunking), lengths

    def for_varied_shapes(self) -> AbstractContextManager[None]:
        """The context for a forward or a backward pass in which a new shape costs no time."""
        return without_cudnn(self.device.type != "cpu" and not self.encoder.uses_cudnn)

    def normalized(self, inputs: Tensor) -> Tensor:
        """The encoder's input, after mean and variance normalisation (CMVN)."""
        if self.spec.normalizes_level:
            return normalize_level(inputs - self.input_mean, self.input_std)
        return (inputs - self.input_mean) / self.input_std

    @property
    def device(self) -> torch.device:
        return self.input_mean.device

    def head(self, name: str | None) -> Head:
        """The head of this name. A model with one head needs no name."""
        if name is None and len(self._by_name) == 1:
            [name] = self._by_name
        if name is None:
            raise UserError(
                f"this model has the heads {', '.join(self._by_name)}. Name one, with --head or "
                "head=."
            )
        if name not in self._by_name:
            raise UserError(f"this model has no head {name}. {suggest(name, self._by_name)}")
        return self._by_name[name]
