"""What the frames of a Conformer layer may see: in a padded batch, or in a stream's chunk."""

from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_HEAD_MULTIPLE = 8  # CUDA's fused attention takes no other width


class FrameMask(Protocol):
    """The two operations that mix frames. All else in a layer takes each frame by itself."""

    @property
    def rotation(self) -> tuple[Tensor, Tensor]:
        """The rotary angles of the keys."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All are (B, heads, frames, width)."""

    def convolve(
        self, x: Tensor, depthwise: nn.Conv2d, past: int, cache: "LayerCache | None"
    ) -> Tensor:
        """(B, T, D) -> (B, T, D). A causal convolution sees `past` earlier frames."""


@dataclass
class LayerCache:
    """A module's latest inputs (B, frames, D), which a stream carries from chunk to chunk."""

    frames: Tensor

    def before(self, x: Tensor) -> Tensor:
        """`x` with the cached frames before it. Its own frames are cached in turn."""
        joined = torch.cat([self.frames, x], dim=1)
        self.frames = joined[:, x.shape[1] :]
        return joined


@dataclass(frozen=True)
class AttentionMask:
    """For T frames of each of B rows. S is T, with any cached frames before them."""

    valid: Tensor  # (B, T): which are not padding
    attends: Tensor  # (B, 1, T or 1, S)
    rotation: tuple[Tensor, Tensor]  # for the S

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if query.is_cpu:
            return F.scaled_dot_product_attention(query, key, value, self.attends)
        # With a strided mask or an odd width, torch would use matrix products in float32.
        width, mask = query.shape[-1], self.attends.clone(memory_format=torch.contiguous_format)
        if missing := -width % _HEAD_MULTIPLE:
            query, key, value = (F.pad(part, (0, missing)) for part in (query, key, value))
        attended = F.scaled_dot_product_attention(query, key, value, mask, scale=width**-0.5)
        return attended[..., :width]

    def convolve(
        self, x: Tensor, depthwise: nn.Conv2d, past: int, cache: LayerCache | None
    ) -> Tensor:
        x = x * self.valid[..., None]
        if past:
            x = cache.before(x) if cache else F.pad(x, (0, 0, past, 0))
        with torch.autocast("cpu", enabled=False):  # in bfloat16, oneDNN hangs on some shapes
            x = x.to(depthwise.weight.dtype) if x.is_cpu else x
            return depthwise(x[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)


def rotary_angles(frames: Tensor, head_width: int) -> tuple[Tensor, Tensor]:
    """(T, head_width) cosines and signed sines, with which attention sees only distances."""
    rates = 10000 ** -(torch.arange(0, head_width, 2, device=frames.device) / head_width)
    angles = frames[:, None] * rates
    return angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], dim=1)
