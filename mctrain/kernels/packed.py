"""Attention and convolution over utterances that are packed into one sequence of N frames.

They are custom operators, so that `torch.compile` and CUDA graphs take them as they are. Their cost
follows the frames that see each other, and not the number of utterances or the longest one. That
is why `varlen_attn` is not used, which also has no mask for a streaming model's chunks.
`mctrain.kernels.reference` documents the arguments.
"""

from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor


def _backend(name: str, like: Tensor) -> ModuleType:
    return import_module(f"mctrain.kernels.{'gpu' if like.is_cuda else 'reference'}.{name}")


@torch.library.custom_op("mctrain::range_attention", mutates_args=())
def range_attention(
    query: Tensor, key: Tensor, value: Tensor, ranges: Tensor
) -> tuple[Tensor, Tensor]:
    return _backend("attention", query).attention(query, key, value, ranges)


@torch.library.custom_op("mctrain::range_attention_backward", mutates_args=())
def _attention_backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    ranges: Tensor,
    output: Tensor,
    normalisers: Tensor,
    output_grad: Tensor,
) -> Tensor:
    saved = query, key, value, ranges, output, normalisers
    return _backend("attention", query).attention_backward(*saved, output_grad)


@range_attention.register_fake
def _attention_shapes(query: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return query.new_empty(query.shape), query.new_empty(query.shape[:2], dtype=torch.float32)


@_attention_backward.register_fake
def _attention_gradient_shapes(query: Tensor, *_: Tensor) -> Tensor:
    return query.new_empty(3, *query.shape)


def _save_attention(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, *output)


def _attention_gradients(ctx: Any, output_grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_attention_backward(*ctx.saved_tensors, output_grad).unbind(), None


range_attention.register_autograd(_attention_gradients, setup_context=_save_attention)


@torch.library.custom_op("mctrain::depthwise", mutates_args=())
def depthwise(x: Tensor, weight: Tensor, spans: Tensor, past: int) -> Tensor:
    return _backend("depthwise", x).depthwise(x, weight, spans, past)


@torch.library.custom_op("mctrain::depthwise_weight_grad", mutates_args=())
def _depthwise_weight_grad(
    x: Tensor, output_grad: Tensor, spans: Tensor, past: int, taps: int
) -> Tensor:
    return _backend("depthwise", x).depthwise_weight_grad(x, output_grad, spans, past, taps)


@depthwise.register_fake
def _depthwise_shape(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


@_depthwise_weight_grad.register_fake
def _weight_grad_shape(x: Tensor, grad: Tensor, spans: Tensor, past: int, taps: int) -> Tensor:
    return x.new_empty(taps, x.shape[1], dtype=torch.float32)


def _save_depthwise(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.past = inputs[3]


def _depthwise_gradients(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, spans = ctx.saved_tensors
    taps = weight.shape[0]
    x_grad = depthwise(output_grad, weight.flip(0), spans, taps - 1 - ctx.past)
    return x_grad, _depthwise_weight_grad(x, output_grad, spans, ctx.past, taps), None, None


depthwise.register_autograd(_depthwise_gradients, setup_context=_save_depthwise)
