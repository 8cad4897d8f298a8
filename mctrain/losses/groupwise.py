"""Run a loss and its gradients on a few utterances at a time, so that logits never pile up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype
from mctrain.losses.band import Band
from mctrain.losses.gradients import Gradients, with_backward
from mctrain.losses.projection import Projection


@dataclass(frozen=True)
class Group:
    """Some rows of a batch, cut to their own longest utterance."""

    rows: Tensor
    band: Band
    encoder_out: Tensor  # (B,T,J)
    predictor_out: Tensor  # (B,U+1,J)


@dataclass(frozen=True)
class Solution:
    """A batch's losses (B), and the gradients of their sum if they were taken.

    The inputs' gradients stay in pieces until they are wanted, as the padded whole is larger.
    """

    losses: Tensor
    # Takes a factor and `pieces`. Gives the gradients by both inputs, then each weight and bias.
    assemble: Callable[..., Gradients]
    pieces: Gradients

    def gradients(self) -> Gradients:
        return self.assemble(1.0, *self.pieces)

    def differentiable_sum(self, *inputs: Tensor | None) -> Tensor:
        return with_backward(self.losses.sum(), inputs, self.assemble, self.pieces)


def run_groupwise(
    group_loss: Callable[[Group], Sequence[Tensor]],
    band: Band,
    inputs: tuple[Tensor, Tensor],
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
    layer_grads = [grad for layer in layers for grad in layer.gradients()]
    like = [(whole.shape, whole.dtype) for whole in inputs]
    assemble = partial(_assemble, like, band.device, len(layer_grads))
    return Solution(losses, assemble, [*layer_grads, *pieces])


def _assemble(
    like: list[tuple[torch.Size, torch.dtype]],
    device: torch.device,
    parameters: int,
    factor: Tensor,
    *saved: Tensor,
) -> Gradients:
    layer_grads, pieces = saved[:parameters], saved[parameters:]
    wholes = [torch.zeros(shape, dtype=dtype, device=device) for shape, dtype in like]
    for rows, *grads in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        for whole, grad in zip(wholes, grads, strict=True):
            scaled = (grad.to(score_dtype(grad.dtype)) * factor).to(whole.dtype)
            whole[:, : grad.shape[1]].index_copy_(0, rows, scaled)
    return [*wholes, *(None if grad is None else grad * factor for grad in layer_grads)]
