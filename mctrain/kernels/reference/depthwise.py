"""A depthwise convolution over N packed frames of C channels, with K taps."""

import torch
from torch import Tensor


def depthwise(x: Tensor, weight: Tensor, spans: Tensor, past: int) -> Tensor:
    """Return (N,C): the sum over k of `weight[k] * x[n + k - past]`, for a float32 `weight` (K,C).

    `spans` is (2,N) in int32: where each frame's utterance starts and ends. Others count as 0.
    """
    return (_windows(x, spans, past, len(weight)) * weight).sum(1).to(x.dtype)


def depthwise_weight_grad(
    x: Tensor, output_grad: Tensor, spans: Tensor, past: int, taps: int
) -> Tensor:
    """Return (K,C) in float32: the gradient of `depthwise` by its weight."""
    return (_windows(x, spans, past, taps) * output_grad[:, None]).sum(0)


def _windows(x: Tensor, spans: Tensor, past: int, taps: int) -> Tensor:
    frames, offsets = (torch.arange(size, device=x.device) for size in (len(x), taps))
    sources = frames[:, None] + offsets - past
    is_inside = (spans[0, :, None] <= sources) & (sources < spans[1, :, None])
    return x[sources.clamp(0, len(x) - 1)].float().where(is_inside[..., None], 0)
