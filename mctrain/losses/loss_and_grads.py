"""Losses whose gradients were taken in the forward pass, and their way back into autograd."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mctrain import kernels
from mctrain.kernels.autograd import Gradients
from mctrain.losses.groups import Group, Head

Layout = tuple[torch.Size, torch.dtype] | None


@dataclass
class LossAndGrads:
    """K losses for each utterance of some heads, and the gradients of each head's K sums.

    A head's last K layers each belong to one loss, and any before them to the first loss.
    """

    losses: Tensor  # (B,K)
    layer_grads: Sequence[Tensor] = ()  # by all heads' weights (layers,V,J) and biases (layers,V)
    # For each group: its rows, K gradients by the encoder's output, and K by the predictor's.
    # They stay apart until they are wanted, as the padded whole is larger.
    group_grads: list[Tensor] = field(default_factory=list)
    group_heads: list[Sequence[slice]] = field(default_factory=list)

    def add_group(self, group: Group, *grads: Sequence[Tensor]) -> None:
        """Keep each loss's gradients by the group's two outputs."""
        self.group_grads += [group.band.rows, *(pair[side] for side in (0, 1) for pair in grads)]
        self.group_heads.append(group.heads)

    def sums(self, heads: Sequence[Head]) -> tuple[Tensor, ...]:
        """Return the K sums of each head in turn, as one autograd node."""
        return _Sums.apply(self, heads, *(leaf for head in heads for leaf in head.leaves))

    def gradients(self, head: Head, loss: int) -> list[Tensor]:
        """Return the gradients of one sum of the only head, in the dtype of the losses.

        A missing bias has one too.
        """
        count, (vocabulary, hidden) = self.losses.shape[1], head.layers[0][0].shape
        shapes = [head.encoder_out.shape, head.predictor_out.shape]
        shapes += [torch.Size([vocabulary, hidden]), torch.Size([vocabulary])] * len(head.layers)
        factors = list(torch.eye(count, dtype=self.losses.dtype, device=self.losses.device)[loss])
        layouts = [[(shape, self.losses.dtype) for shape in shapes]]
        saved = *self.layer_grads, *self.group_grads
        return [x for x in _scaled(factors, layouts, self.group_heads, *saved) if x is not None]


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: LossAndGrads, heads: Sequence[Head], *_: Any) -> Any:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*result.layer_grads, *result.group_grads)
        ctx.group_heads = result.group_heads
        ctx.layouts = [[x if x is None else (x.shape, x.dtype) for x in h.leaves] for h in heads]
        parts = result.losses.split([len(head.encoder_out) for head in heads])
        # Detached, so that autograd does not take them for views, which callers could not add to.
        return tuple(total.detach() for part in parts for total in part.sum(0))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        return None, None, *_scaled(upstream, ctx.layouts, ctx.group_heads, *ctx.saved_tensors)


def _scaled(
    upstream: Gradients,
    layouts: Sequence[Sequence[Layout]],
    group_heads: Sequence[Sequence[slice]],
    weight_grads: Tensor,
    bias_grads: Tensor,
    *group_grads: Tensor,
) -> list[Tensor | None]:
    """Return the gradients by all heads' leaves. A head with no upstream gradient gets None."""
    count, layers = len(upstream) // len(layouts), len(bias_grads) // len(layouts)
    by_head = [upstream[first : first + count] for first in range(0, len(upstream), count)]
    listed = [x for sums in by_head for x in (*[sums[0]] * (layers - count), *sums)]
    factors = torch.stack([bias_grads.new_zeros(()) if x is None else x for x in listed])
    weights, biases = weight_grads * factors[:, None, None], bias_grads * factors[:, None]
    if len(dtypes := {x[1] for layout in layouts for x in layout[2:] if x}) == 1:
        [dtype] = dtypes
        weights, biases = weights.to(dtype), biases.to(dtype)  # or autograd casts each in turn
    grads: list[Tensor | None] = []
    for h, (sums, layout) in enumerate(zip(by_head, layouts, strict=True)):
        if all(x is None for x in sums):
            grads += [None] * len(layout)
            continue
        stop, parts = (h + 1) * layers, [heads[h] for heads in group_heads]
        grads += _input_gradients(layout[:2], parts, group_grads, factors[stop - count : stop])
        pairs = (x for n in range(stop - layers, stop) for x in (weights[n], biases[n]))
        for leaf, grad in zip(layout[2:], pairs, strict=True):
            grads.append(None if leaf is None else grad[: leaf[0][0]])  # without the added tokens
    return grads


def _input_gradients(
    layouts: Sequence[Layout],
    parts: Sequence[slice],
    group_grads: Sequence[Tensor],
    factors: Tensor,
) -> list[Tensor]:
    """Return one head's gradients by its two inputs, from its part of each group."""
    scatter_rows, unread = kernels.kernels_for(factors.device).scatter_rows, iter(group_grads)
    wholes = [factors.new_empty(shape, dtype=dtype) for shape, dtype in filter(None, layouts)]
    for part in parts:
        rows = next(unread)[part]
        for whole in wholes:
            terms = [grad[part] for grad in islice(unread, len(factors))]
            if len(rows):
                scatter_rows(terms, factors, rows, whole)
    return wholes
