"""NVIDIA's FastConformer (Rekesh et al., 2023), which is the encoder of the Parakeet models."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mctrain.errors import require
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.nemo_fbank import SAMPLE_RATE, feature_lengths, nemo_fbank
from mctrain.models.encoder import Chunking, Encoder, EncoderConfig
from mctrain.models.linear import Linear

_STAGES = 3  # of subsampling, each of which halves the frames and the bins
SUBSAMPLING = 2**_STAGES
_MASKED = -1e4  # an attention score. It is finite, so that a row of no frames gives no NaN


@dataclass(frozen=True)
class FastConformerConfig(EncoderConfig):
    """The defaults are the sizes of Parakeet TDT 0.6B v3."""

    layers: int = 24
    width: int = 1024
    attention_heads: int = 8
    feed_forward: int = 4096
    kernel_size: int = 9
    mel_bins: int = 128
    channels: int = 256  # of the subsampling
    linear_bias: bool = False
    convolution_bias: bool = False
    scales_input: bool = False  # by the square root of the width
    dropout: float = 0.1
    kind: Literal["fastconformer"] = "fastconformer"

    stores_all_state: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("layers", "width", "attention_heads", "feed_forward", "mel_bins", "channels"):
            require(getattr(self, name) > 0, name, "positive", getattr(self, name))
        splits = self.width % (2 * self.attention_heads) == 0
        require(splits, "width", "an even multiple of attention_heads", self.width)
        is_odd = self.kernel_size > 0 and self.kernel_size % 2 == 1
        require(is_odd, "kernel_size", "odd", self.kernel_size)
        require(0 <= self.dropout < 1, "dropout", "from 0 to below 1", self.dropout)

    def build(self, mel_bins: int) -> "FastConformer":
        return FastConformer(self)


class FastConformer(Encoder):
    """It makes its own features, since they are normalised over a whole utterance."""

    takes = "waveform"
    sample_rate = SAMPLE_RATE
    frame_seconds = SUBSAMPLING / FRAMES_PER_SECOND

    def __init__(self, config: FastConformerConfig) -> None:
        super().__init__()
        self.width, self.mel_bins = config.width, config.mel_bins
        self.scale = config.width**0.5 if config.scales_input else 1.0
        self.subsampling = Subsampling(config)
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.recomputes = False

    def output_lengths(self, input_lengths: Tensor) -> Tensor:
        return subsampled(feature_lengths(input_lengths))

    def checkpoint_activations(self) -> None:
        self.recomputes = True

    def adaptable(self) -> nn.Module:
        return self.layers

    def forward(
        self, inputs: Tensor, input_lengths: Tensor, chunking: Chunking | None = None
    ) -> Tensor:
        lengths = input_lengths.to(inputs.device, non_blocking=True)
        features = nemo_fbank(inputs, lengths, self.mel_bins)
        return self.encode_features(features, feature_lengths(lengths))

    def encode_features(self, features: Tensor, lengths: Tensor) -> Tensor:
        """(B, frames, bins) of normalised features, with lengths on their device -> (B, T, D)."""
        x = self.dropout(self.subsampling(features, lengths).float() * self.scale)
        is_padding = _is_padding(x.shape[1], subsampled(lengths))
        distances = _distance_embeddings(x)
        for layer in self.layers:
            if self.recomputes and torch.is_grad_enabled():
                x = checkpoint(layer, x, distances, is_padding, use_reentrant=False)
            else:
                x = layer(x, distances, is_padding)
        return x


def subsampled(lengths: Tensor, factor: int = SUBSAMPLING) -> Tensor:
    return (lengths + factor - 1) // factor


def _is_padding(frames: int, lengths: Tensor) -> Tensor:
    return torch.arange(frames, device=lengths.device) >= lengths[:, None]


def _distance_embeddings(x: Tensor) -> Tensor:
    """(2T, D): interleaved sines and cosines of the distances from T down to 1 - T."""
    frames, width = x.shape[1], x.shape[2]
    rates = 10000.0 ** -(torch.arange(0, width, 2, device=x.device) / width)
    angles = torch.arange(frames, -frames, -1, device=x.device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)


class Subsampling(nn.Module):
    def __init__(self, config: FastConformerConfig) -> None:
        super().__init__()
        channels = config.channels
        separable = (
            nn.Sequential(
                nn.Conv2d(channels, channels, 3, 2, 1, groups=channels),
                nn.Conv2d(channels, channels, 1),
            )
            for _ in range(_STAGES - 1)
        )
        self.stages = nn.ModuleList([nn.Conv2d(1, channels, 3, 2, 1), *separable])
        self.output = Linear(channels * -(-config.mel_bins // SUBSAMPLING), config.width)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        x = features[..., None].clone().permute(0, 3, 1, 2)  # channels last, which is faster
        for stage in self.stages:
            is_frame = ~_is_padding(x.shape[2], lengths)[:, None, :, None]
            x = x * is_frame if x.requires_grad else x.mul_(is_frame)
            x, lengths = stage(x).relu_(), subsampled(lengths, 2)
        return self.output(x.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, config: FastConformerConfig) -> None:
        super().__init__()
        self.feed_forward1, self.attention = FeedForward(config), Attention(config)
        self.convolution, self.feed_forward2 = Convolution(config), FeedForward(config)
        self.norm = nn.LayerNorm(config.width)

    def forward(self, x: Tensor, distances: Tensor, is_padding: Tensor) -> Tensor:
        x = x.add(self.feed_forward1(x), alpha=0.5)
        x = x + self.attention(x, distances, is_padding)
        x = x + self.convolution(x, is_padding)
        return self.norm(x.add(self.feed_forward2(x), alpha=0.5))


class FeedForward(nn.Module):
    def __init__(self, config: FastConformerConfig) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(config.width), nn.Dropout(config.dropout)
        self.input = Linear(config.width, config.feed_forward, config.linear_bias)
        self.output = Linear(config.feed_forward, config.width, config.linear_bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.dropout(F.silu(self.input(self.norm(x)), inplace=True)))


class Attention(nn.Module):
    """Self-attention with Transformer-XL's relative positions."""

    def __init__(self, config: FastConformerConfig) -> None:
        super().__init__()
        width, self.heads, self.dropout = config.width, config.attention_heads, config.dropout
        self.norm, self.size = nn.LayerNorm(width), width // self.heads
        self.query, self.key, self.value, self.output = (
            Linear(width, width, config.linear_bias) for _ in range(4)
        )
        self.distance = Linear(width, width, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(self.heads, self.size))
        self.distance_bias = nn.Parameter(torch.zeros(self.heads, self.size))

    def forward(self, x: Tensor, distances: Tensor, is_padding: Tensor) -> Tensor:
        rows, frames, x = x.shape[0], x.shape[1], self.norm(x)
        query, key, value = (
            layer(x).view(rows, frames, self.heads, self.size).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        distance_keys = self.distance(distances).view(-1, self.heads, self.size).permute(1, 2, 0)
        by_distance = ((query + self.distance_bias[:, None]) * self.size**-0.5) @ distance_keys
        # Query i needs the columns from T - i on. Rows that are one shorter line those up.
        by_key = by_distance.flatten(2)[..., frames:].view(rows, self.heads, frames, -1)
        bias = by_key[..., :frames].masked_fill(is_padding[:, None, None], _MASKED)
        attended = F.scaled_dot_product_attention(
            query + self.content_bias[:, None], key, value, bias, self.dropout * self.training
        )
        return self.output(attended.transpose(1, 2).flatten(2))


class Convolution(nn.Module):
    """Its batch norm is frozen, as the scale and shift that it comes to after training."""

    scale: Tensor
    shift: Tensor

    def __init__(self, config: FastConformerConfig) -> None:
        super().__init__()
        width, size, bias = config.width, config.kernel_size, config.convolution_bias
        self.norm = nn.LayerNorm(width)
        self.input, self.output = Linear(width, 2 * width, bias), Linear(width, width, bias)
        self.depthwise = nn.Conv2d(
            width, width, (1, size), padding=(0, size // 2), groups=width, bias=bias
        )
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("shift", torch.zeros(width))

    def forward(self, x: Tensor, is_padding: Tensor) -> Tensor:
        gated = F.glu(self.input(self.norm(x))).masked_fill(is_padding[..., None], 0)
        mixed = self.depthwise(gated[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]
        return self.output(F.silu(mixed * self.scale + self.shift))
