"""The parts of the Conformer (Gulati et al., 2020), with rotary positions and no batch norm."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mctrain.models.conformer_masks import FrameMask, LayerCache
from mctrain.models.linear import Linear

SUBSAMPLING = 4
LOOKAHEAD = 3  # input frames past its own that a frame of a streaming encoder sees


class Subsampling(nn.Module):
    """Two narrow convolutions of stride 2, which never see padding.

    Frame t sees the inputs 4t-3 to 4t+3. For streaming it is 4t to 4t+6, which needs no cache.
    """

    def __init__(self, mel_bins: int, channels: int, width: int, streaming: bool) -> None:
        super().__init__()
        padding = (0 if streaming else 1, 1)
        self.first = nn.Conv2d(1, max(1, channels // 2), 3, stride=2, padding=padding)
        self.second = nn.Conv2d(self.first.out_channels, channels, 3, stride=2, padding=padding)
        self.output = Linear(channels * -(-mel_bins // SUBSAMPLING), width)
        self.norm = nn.LayerNorm(width)

    def forward(self, features: Tensor, is_speech: Tensor | None = None) -> Tensor:
        """(B, frames, bins) -> (B, T, D). The gaps that `is_speech` (T,) marks act as padding."""
        x = features[..., None].permute(0, 3, 1, 2)  # channels last, which is the faster layout
        for convolution, rate in ((self.first, SUBSAMPLING), (self.second, SUBSAMPLING // 2)):
            if is_speech is not None:
                x = x * is_speech[:, None].expand(-1, rate).reshape(-1, 1)
            x = convolution(x).relu_()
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
        self.dropout: nn.Module = nn.Dropout(dropout)
        self.recomputes = False  # its modules' activations, in the backward pass

    def forward(
        self,
        x: Tensor,
        mask: FrameMask,
        attended: LayerCache | None = None,
        convolved: LayerCache | None = None,
    ) -> Tensor:
        x = x.add(self._branch(self.feed_forward_in, x), alpha=0.5)
        x = x + self._branch(lambda y: self.attention(y, mask, attended), x)
        x = x + self._branch(lambda y: self.convolution(y, mask, convolved), x)
        x = x.add(self._branch(self.feed_forward_out, x), alpha=0.5)
        return self.norm(x)

    def _branch(self, module: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Dropout is not recomputed, since a CUDA graph cannot save and restore a generator."""
        if self.recomputes and torch.is_grad_enabled():
            return self.dropout(
                checkpoint(module, x, use_reentrant=False, preserve_rng_state=False)
            )
        return self.dropout(module(x))


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query_key_value = Linear(width, 3 * width)
        self.output = Linear(width, width)

    def forward(self, x: Tensor, mask: FrameMask, cache: LayerCache | None = None) -> Tensor:
        seen = cache.before(self.norm(x)) if cache else self.norm(x)
        projected = self.query_key_value(seen).unflatten(-1, (3, self.heads, -1))
        with torch.autocast("cpu", enabled=False):  # a CPU's attention is faster in float32
            projected = projected.to(self.norm.weight.dtype) if x.is_cpu else projected
            query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))
            query, key = _rotate(query, mask.rotation), _rotate(key, mask.rotation)
            query = query[:, :, cache.frames.shape[1] :] if cache else query
            attended = mask.attend(query, key, value)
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

    def forward(self, x: Tensor, mask: FrameMask, cache: LayerCache | None = None) -> Tensor:
        x = mask.convolve(F.glu(self.gated(self.norm(x))), self.depthwise, self.past, cache)
        return self.output(F.silu(self.depthwise_norm(x)))


def _rotate(x: Tensor, rotation: tuple[Tensor, Tensor]) -> Tensor:
    cosines, sines = (table.to(x.dtype) for table in rotation)
    return torch.addcmul(x * cosines, x.roll(x.shape[-1] // 2, dims=-1), sines)


def _feed_forward(width: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), Linear(width, hidden), nn.SiLU(), Linear(hidden, width)
    )
