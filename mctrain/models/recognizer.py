"""The whole network: feature normalisation, one encoder, and any number of heads."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mctrain.errors import UserError, suggest
from mctrain.features.frontend import Frontend
from mctrain.features.level import normalize_level
from mctrain.models.adapters import add_adapters
from mctrain.models.encoder import Chunking, Encoder
from mctrain.models.head import PRETRAINED, Head, HeadSpec
from mctrain.models.precision import without_cudnn


@dataclass(frozen=True)
class Origin:
    """The pretrained model that a model is, or was made from."""

    name: str  # on the hub, or of its folder
    licence: str | None = None  # as its model card gives it
    revision: str | None = None

    def __str__(self) -> str:
        return f"{self.name} (licence: {self.licence or 'not stated'})"


@dataclass(frozen=True)
class ModelSpec:
    """All but the weights."""

    frontend: Frontend
    encoder: Any  # an EncoderConfig, whose class its `kind` names
    heads: list[HeadSpec]
    segment_seconds: float = 30.0  # long audio is split into segments of this length
    normalizes_level: bool = False  # whether most of a frame's level is taken out of its features
    origin: Origin | None = None
    adapter_rank: int = 0  # of the encoder's adapters, while they are not yet merged


class Recognizer(nn.Module):
    """A new network, or one that has the `weights` that are given. Those may lack some."""

    input_mean: Tensor
    input_std: Tensor

    def __init__(self, spec: ModelSpec, weights: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        self.spec, self.frontend = spec, spec.frontend
        self.register_buffer("input_mean", torch.zeros(spec.frontend.row_shape))
        self.register_buffer("input_std", torch.ones(spec.frontend.row_shape))
        is_given = weights is not None and spec.encoder.stores_all_state
        with torch.device("meta") if is_given else nullcontext():
            self.encoder: Encoder = spec.encoder.build(spec.frontend.mel_bins)
        if spec.adapter_rank:
            self.encoder.requires_grad_(False)
            add_adapters(self.encoder.adaptable(), spec.adapter_rank)
        shape = self.encoder.width, self.encoder.frame_seconds
        self._by_name = {head.name: Head(head, *shape) for head in spec.heads}
        self.heads = nn.ModuleList(self._by_name.values())  # a ModuleDict would refuse some names
        if weights is not None:
            self.load_state_dict(weights, strict=False, assign=is_given)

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
        """The head of this name. With one head, or one beside the pretrained, none is needed."""
        if name is None and len(names := self._by_name.keys() - {PRETRAINED} or self._by_name) == 1:
            [name] = names
        if name is None:
            raise UserError(
                f"this model has the heads {', '.join(self._by_name)}. Name one, with --head or "
                "head=."
            )
        if name not in self._by_name:
            raise UserError(f"this model has no head {name}. {suggest(name, self._by_name)}")
        return self._by_name[name]
