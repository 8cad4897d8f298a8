"""The Conformer (Gulati et al., 2020), with rotary positions and no batch norm."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mctrain.errors import require
from mctrain.features import FRAMES_PER_SECOND
from mctrain.models.encoder import Encoder

_SUBSAMPLING = 4


@dataclass(frozen=True)
class ConformerConfig:
    """The presets in `conf/encoder` give the sizes."""

    layers: int
    width: int
    attention_heads: int
    feed_forward: int
    kernel_size: int
    subsampling_channels: int
    dropout: float
    kind: Literal["conformer"] = "conformer"

    def __post_init__(self) -> None:
        for name in ("layers", "width", "attention_heads", "feed_forward", "subsampling_channels"):
            require(getattr(self, name) > 0, name, "positive", getattr(self, name))
        even_heads = self.width % (2 * self.attention_heads) == 0
        require(even_heads, "width", "a multiple of twice attention_heads", self.width)
        odd = self.kernel_size > 0 and self.kernel_size % 2 == 1
        require(odd, "kernel_size", "positive and odd", self.kernel_size)
        require(0 <= self.dropout < 1, "dropout", "from 0 to below 1", self.dropout)

    def build(self, mel_bins: int) -> "Conformer":
        layers = [
            ConformerLayer(
                self.width, self.attention_heads, self.feed_forward, self.kernel_size, self.dropout
            )
            for _ in range(self.layers)
        ]
        subsampling = Subsampling(mel_bins, self.subsampling_channels, self.width)
        return Conformer(subsampling, layers, self.width, self.attention_heads)


class Conformer(Encoder):
    takes = "fbank"
    frame_seconds = _SUBSAMPLING / FRAMES_PER_SECOND

    def __init__(
        self, subsampling: nn.Module, layers: list["ConformerLayer"], width: int, heads: int
    ) -> None:
        super().__init__()
        self.width, self.head_width = width, width // heads
        self.subsampling = subsampling
        self.layers = nn.ModuleList(layers)

    def output_lengths(self, input_lengths: Tensor) -> Tensor:
        return input_lengths // _SUBSAMPLING

    def forward(self, inputs: Tensor, input_lengths: Tensor) -> Tensor:
        x = self.subsampling(inputs)
        frames = torch.arange(x.shape[1], device=x.device)
        lengths = self.output_lengths(input_lengths).to(x.device, non_blocking=True)
        valid = frames < lengths.clamp(min=1)[:, None]  # attention needs a key, if only a dummy
        rotation = rotary_angles(frames, self.head_width)
        for layer in self.layers:
            x = layer(x, valid, rotation)
        return x


class Subsampling(nn.Module):
    """Two narrow convolutions of stride 2. Frame t sees inputs 4t-3 to 4t+3, so never padding."""

    def __init__(self, mel_bins: int, channels: int, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, max(1, channels // 2), 3, stride=2, padding=1)
        self.second = nn.Conv2d(self.first.out_channels, channels, 3, stride=2, padding=1)
        self.output = nn.Linear(channels * -(-mel_bins // _SUBSAMPLING), width)
        self.norm = nn.LayerNorm(width)

    def forward(self, features: Tensor) -> Tensor:
        """(B, frames, bins) -> (B, T, D)"""
        x = features[..., None].permute(0, 3, 1, 2)  # channels last, which is the faster layout
        x = self.second(self.first(x).relu_()).relu_()
        x = self.output(x.permute(0, 2, 3, 1).flatten(2))
        return self.norm(x.to(features.dtype))  # under autocast, the residual path stays float32


class ConformerLayer(nn.Module):
    def __init__(
        self, width: int, heads: int, feed_forward: int, kernel_size: int, dropout: float
    ) -> None:
        super().__init__()
        self.feed_forward_in = _feed_forward(width, feed_forward)
        self.attention = SelfAttention(width, heads)
        self.convolution = Convolution(width, kernel_size)
        self.feed_forward_out = _feed_forward(width, feed_forward)
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, valid: Tensor, rotation: tuple[Tensor, Tensor]) -> Tensor:
        x = x.add(self.dropout(self.feed_forward_in(x)), alpha=0.5)
        x = x + self.dropout(self.attention(x, valid, rotation))
        x = x + self.dropout(self.convolution(x, valid))
        x = x.add(self.dropout(self.feed_forward_out(x)), alpha=0.5)
        return self.norm(x)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, valid: Tensor, rotation: tuple[Tensor, Tensor]) -> Tensor:
        projected = self.query_key_value(self.norm(x)).unflatten(-1, (3, self.heads, -1))
        with torch.autocast("cpu", enabled=False):  # a CPU's attention is faster in float32
            projected = projected.to(self.output.weight.dtype) if x.is_cpu else projected
            query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))
            attended = F.scaled_dot_product_attention(
                _rotate(query, rotation), _rotate(key, rotation), value, valid[:, None, None]
            )
        return self.output(attended.transpose(1, 2).flatten(2))


class Convolution(nn.Module):
    def __init__(self, width: int, kernel_size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gated = nn.Linear(width, 2 * width)
        # As a 2-D convolution on channels-last memory, it needs no transposed copy.
        padding = (0, kernel_size // 2)
        self.depthwise = nn.Conv2d(width, width, (1, kernel_size), padding=padding, groups=width)
        self.depthwise_norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        x = F.glu(self.gated(self.norm(x))) * valid[..., None]
        with torch.autocast("cpu", enabled=False):  # in bfloat16, oneDNN hangs on some shapes
            x = x.to(self.depthwise.weight.dtype) if x.is_cpu else x
            x = self.depthwise(x[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
        return self.output(F.silu(self.depthwise_norm(x)))


def rotary_angles(frames: Tensor, head_width: int) -> tuple[Tensor, Tensor]:
    """(T, head_width) cosines and signed sines, with which attention sees only distances."""
    rates = 10000 ** -(torch.arange(0, head_width, 2, device=frames.device) / head_width)
    angles = frames[:, None] * rates
    return angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], dim=1)


def _rotate(x: Tensor, rotation: tuple[Tensor, Tensor]) -> Tensor:
    cosines, sines = (table.to(x.dtype) for table in rotation)
    return torch.addcmul(x * cosines, x.roll(x.shape[-1] // 2, dims=-1), sines)


def _feed_forward(width: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, hidden), nn.SiLU(), nn.Linear(hidden, width)
    )
