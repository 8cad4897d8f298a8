"""The parts of the Conformer (Gulati et al., 2020), with rotary positions and no batch norm."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mctrain.models.linear import Linear

SUBSAMPLING = 4
LOOKAHEAD = 3  # input frames past its own that a frame of a streaming encoder sees


@dataclass(frozen=True)
class View:
    """What the T frames of a layer may see. S is T, with any remembered frames before them."""

    valid: Tensor  # (B, T): which are not padding
    attends: Tensor  # (B, 1, T or 1, S)
    rotation: tuple[Tensor, Tensor]  # for the S


@dataclass
class LayerCache:
    """A module's latest inputs (B, frames, D), which a stream carries from chunk to chunk."""

    frames: Tensor

    def before(self, x: Tensor) -> Tensor:
        """`x` with what came before it. It is then remembered in turn."""
        joined = torch.cat([self.frames, x], dim=1)
        self.frames = joined[:, x.shape[1] :]
        return joined


class Subsampling(nn.Module):
    """Two narrow convolutions of stride 2, which never see padding.

    Frame t sees the inputs 4t-3 to 4t+3. For streaming it is 4t to 4t+6, which needs no memory.
    """

    def __init__(self, mel_bins: int, channels: int, width: int, streaming: bool) -> None:
        super().__init__()
        padding = (0 if streaming else 1, 1)
        self.first = nn.Conv2d(1, max(1, channels // 2), 3, stride=2, padding=padding)
        self.second = nn.Conv2d(self.first.out_channels, channels, 3, stride=2, padding=padding)
        self.output = Linear(channels * -(-mel_bins // SUBSAMPLING), width)
        self.norm = nn.LayerNorm(width)

    def forward(self, features: Tensor) -> Tensor:
        """(B, frames, bins) -> (B, T, D)"""
        x = features[..., None].permute(0, 3, 1, 2)  # channels last, which is the faster layout
        x = self.second(self.first(x).relu_()).relu_()
        x = self.output(x.permute(0, 2, 3, 1).flatten(2))
        return self.norm(x.to(features.dtype))  # under autocast, the residual path stays float32


class ConformerLayer(nn.Module):
    def __init__(
        self,
        width: int,
        heads: int,
        feed_forward: int,
        kernel_size: int,
        dropout: float,
        causal: bool,
    ) -> None:
        super().__init__()
        self.feed_forward_in = _feed_forward(width, feed_forward)
        self.attention = SelfAttention(width, heads)
        self.convolution = Convolution(width, kernel_size, causal)
        self.feed_forward_out = _feed_forward(width, feed_forward)
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        view: View,
        attended: LayerCache | None = None,
        convolved: LayerCache | None = None,
    ) -> Tensor:
        x = x.add(self.dropout(self.feed_forward_in(x)), alpha=0.5)
        x = x + self.dropout(self.attention(x, view, attended))
        x = x + self.dropout(self.convolution(x, view.valid, convolved))
        x = x.add(self.dropout(self.feed_forward_out(x)), alpha=0.5)
        return self.norm(x)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query_key_value = Linear(width, 3 * width)
        self.output = Linear(width, width)

    def forward(self, x: Tensor, view: View, memory: LayerCache | None = None) -> Tensor:
        seen = memory.before(self.norm(x)) if memory else self.norm(x)
        projected = self.query_key_value(seen).unflatten(-1, (3, self.heads, -1))
        with torch.autocast("cpu", enabled=False):  # a CPU's attention is faster in float32
            projected = projected.to(self.norm.weight.dtype) if x.is_cpu else projected
            query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))
            query, key = _rotate(query, view.rotation), _rotate(key, view.rotation)
            query = query[:, :, memory.frames.shape[1] :] if memory else query
            attended = F.scaled_dot_product_attention(query, key, value, view.attends)
        return self.output(attended.transpose(1, 2).flatten(2))


class Convolution(nn.Module):
    def __init__(self, width: int, kernel_size: int, causal: bool = False) -> None:
        super().__init__()
        self.past = kernel_size - 1 if causal else 0
        self.norm = nn.LayerNorm(width)
        self.gated = Linear(width, 2 * width)
        # As a 2-D convolution on channels-last memory, it needs no transposed copy.
        padding = (0, 0 if causal else kernel_size // 2)
        self.depthwise = nn.Conv2d(width, width, (1, kernel_size), padding=padding, groups=width)
        self.depthwise_norm = nn.LayerNorm(width)
        self.output = Linear(width, width)

    def forward(self, x: Tensor, valid: Tensor, memory: LayerCache | None = None) -> Tensor:
        x = F.glu(self.gated(self.norm(x))) * valid[..., None]
        if self.past:
            x = memory.before(x) if memory else F.pad(x, (0, 0, self.past, 0))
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
        nn.LayerNorm(width), Linear(width, hidden), nn.SiLU(), Linear(hidden, width)
    )
