"""Run a loss and its gradients on a few utterances at a time, so that logits never pile up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype
from mctrain.kernels.reference import Projection
from mctrain.losses.band import Band
from mctrain.losses.solution import Solution


@dataclass(frozen=True)
class Group:
    """Some rows of a batch, cut to their own longest utterance."""

    rows: Tensor
    band: Band
    encoder_out: Tensor  # (B,T,J)
    predictor_out: Tensor  # (B,U+1,J)


def product_dtype(band: Band, *operands: Tensor) -> torch.dtype:
    """Return the dtype of the matrix products: autocast's if it is on, or the widest given."""
    dtype = reduce(torch.promote_types, [operand.dtype for operand in operands])
    if dtype != torch.float64 and torch.is_autocast_enabled(band.device.type):
        dtype = torch.get_autocast_dtype(band.device.type)
    return band.kernels.storage_dtype(dtype)


def run_groupwise(
    group_loss: Callable[[Group], Sequence[Tensor]],
    band: Band,
    inputs: Sequence[Tensor],
    layers: Sequence[Projection],
    elements_per_frame: int,
) -> Solution:
    """Apply `group_loss`, which uses `layers`, to the encoder's and the predictor's outputs.

    It gives a group's losses and, if it takes them, its gradients by both outputs.
    """
    (encoder_out, predictor_out), dtype = inputs, layers[0].dtype
    losses = encoder_out.new_empty(len(encoder_out), dtype=score_dtype(dtype))
    pieces: list[Tensor] = []
    with torch.no_grad(), torch.autocast(band.device.type, enabled=False):
        for rows, part in band.groups(band.kernels.GROUP_ELEMENTS // elements_per_frame):
            group = Group(
                rows,
                part,
                encoder_out[:, : part.frames].index_select(0, rows).to(dtype),
                predictor_out[:, : part.positions].index_select(0, rows).to(dtype),
            )
            losses[rows], *grads = group_loss(group)
            pieces += [rows, *grads]
    return Solution(losses, [grad for layer in layers for grad in layer.gradients()], pieces)
