"""The simple loss with its two projections inside it, so that no (B,T,V) tensor is kept."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from mctrain.kernels.precision import score_dtype
from mctrain.kernels.reference import Projection
from mctrain.losses.band import Band
from mctrain.losses.groupwise import Group, run_groupwise
from mctrain.losses.recursion import Occupancy
from mctrain.losses.simple import SimpleLoss
from mctrain.losses.solution import Solution


def solve_simple(
    loss: SimpleLoss,
    band: Band,
    dtype: torch.dtype,
    inputs: Sequence[Tensor],
    layers: Sequence[nn.Linear],
    differentiate: bool,
) -> tuple[Solution, Occupancy]:
    """Return the simple loss of `layers` applied to `inputs`, and its occupancies.

    Both pairs hold the encoder's side, then the predictor's.
    """
    projections = [band.kernels.Projection(layer.weight, layer.bias, dtype) for layer in layers]
    flows = inputs[0].new_zeros(2, *band.starts.shape, band.width, dtype=score_dtype(dtype))
    occupancy = Occupancy(flows[0], flows[1], loss.recursion.variant)
    group_loss = partial(_group_loss, loss, projections, differentiate, occupancy)
    # The logits, their exponentials and two gradients are alive at once.
    elements_per_frame = 4 * max(*layers[0].weight.shape, band.width)
    return run_groupwise(group_loss, band, inputs, projections, elements_per_frame), occupancy


def _group_loss(
    loss: SimpleLoss,
    projections: list[Projection],
    differentiate: bool,
    whole: Occupancy,
    group: Group,
) -> list[Tensor]:
    """Return what `run_groupwise` asks for, and write the group's occupancies into `whole`."""
    band = group.band
    sides = group.encoder_out, group.predictor_out
    # A NaN in the padding would reach the weights' gradients as 0 * NaN.
    rows = [
        side.where(mask[..., None], 0).flatten(0, 1)
        for side, mask in zip(sides, (band.frame_mask(), band.position_mask()), strict=True)
    ]
    logits = [
        project(side).requires_grad_(differentiate)
        for project, side in zip(projections, rows, strict=True)
    ]
    with torch.set_grad_enabled(differentiate):
        am, lm = (side.unflatten(0, (len(group.rows), -1)) for side in logits)
        losses, part = loss(am, lm, band)
    cells = group.rows, slice(am.shape[1]), slice(lm.shape[1])
    whole.blank[cells], whole.symbol[cells] = part.blank, part.symbol
    if not differentiate:
        return [losses]
    logit_grads = torch.autograd.grad(losses, logits, torch.ones_like(losses))
    grads = map(Projection.backward, projections, rows, logit_grads)
    return [losses, *map(Tensor.view_as, grads, sides)]
