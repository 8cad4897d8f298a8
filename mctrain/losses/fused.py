"""The pruned loss with the joiner inside it, computed on unpadded cells alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype
from mctrain.kernels.reference import Projection
from mctrain.losses.band import Band
from mctrain.losses.gradients import (
    Gradients,
    check_reduction,
    needs_gradients,
    reduce,
    with_backward,
)
from mctrain.losses.groupwise import Group, product_dtype, run_groupwise
from mctrain.losses.recursion import Recursion
from mctrain.losses.solution import Solution, differentiable_sums
from mctrain.tensor_checks import check_device, check_floats


def fused_pruned_rnnt_loss(
    encoder_out: Tensor,
    predictor_out: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    ranges: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    *,
    variant: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "none",
) -> Tensor:
    """Return the pruned loss (B) over the paths inside `ranges` (B,T,R), with its joiner inside.

    The joiner is `linear(tanh(encoder_out[t] + predictor_out[u]), weight, bias)`, where
    `encoder_out` is (B,T,J), `predictor_out` (B,U+1,J), `weight` (V,J) and `bias` (V) or None.
    With `reduction="sum"` the gradients are taken while the logits are at hand. With "none" the
    backward pass computes the logits again, as only then is each utterance's weight known.
    """
    check_reduction(reduction)
    recursion = Recursion(variant, delay_penalty)
    inputs, layer = (encoder_out, predictor_out), (weight, bias)
    band = joiner_band(*inputs, *layer, targets, frame_lengths, target_lengths).pruned(ranges)
    solve = partial(solve_joiner, band, recursion, product_dtype(band, *inputs, weight))
    if reduction == "sum" and needs_gradients(*inputs, *layer):
        solution = solve(inputs, layer, encoder_out.new_ones(len(encoder_out)))
        return differentiable_sums([solution], inputs, layer)[0]

    def backward(upstream: Tensor, *saved: Tensor) -> Gradients:
        return solve(saved[:2], (saved[2], saved[3]), upstream).gradients(saved[:2])

    leaves = [*inputs, *layer]
    losses = with_backward(solve(inputs, layer, None).losses, leaves, backward, leaves)
    return reduce(losses, reduction)


def joiner_band(
    encoder_out: Tensor,
    predictor_out: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
) -> Band:
    """Check a joiner's inputs against each other, and return their full band."""
    check_floats("encoder_out", encoder_out, "B,T,J", None, None, None)
    size, _, hidden = encoder_out.shape
    check_floats("weight", weight, "V,J", None, hidden)
    if len(weight) == 0:
        raise ValueError("weight (V,J) must have a row for blank; got none")
    if bias is not None:
        check_floats("bias", bias, "V", len(weight))
    band = Band.full(encoder_out, len(weight), targets, frame_lengths, target_lengths)
    check_floats("predictor_out", predictor_out, "B,U+1,J", size, band.width, hidden)
    check_device(band.device, predictor_out=predictor_out, weight=weight, bias=bias)
    return band


def solve_joiner(
    band: Band,
    recursion: Recursion,
    dtype: torch.dtype,
    inputs: Sequence[Tensor],
    layer: tuple[Tensor, Tensor | None],
    utterance_weights: Tensor | None,
    arcs: Tensor | None = None,
) -> Solution:
    """Return the losses and, given weights for them (B), the gradients of their weighted sum.

    `inputs` are the encoder's and the predictor's outputs, and `layer` is the weight and the bias.
    `arcs` (2,B,T,R), if given, receives the log-probabilities of the blank and the symbol arcs.
    """
    joiner = band.kernels.Projection(*layer, dtype)
    group_loss = partial(_group_loss, joiner, recursion, utterance_weights, arcs)
    return run_groupwise(group_loss, band, inputs, [joiner], band.width * max(layer[0].shape))


@dataclass(frozen=True)
class _Cells:
    """N unpadded cells of a band."""

    index: Tensor  # into the flattened (B,T,R)
    frames: Tensor  # into the flattened (B,T)
    positions: Tensor  # into the flattened (B,U+1)
    labels: Tensor

    @classmethod
    def in_blocks(cls, band: Band) -> list[_Cells]:
        lengths = zip(band.frame_counts, band.token_counts, strict=True)
        count = sum(frames * min(band.width, tokens + 1) for frames, tokens in lengths)
        ends = band.target_lengths[:, None, None]
        offsets = band.count(band.width)
        present = band.frame_mask()[..., None] & (offsets <= ends)
        index = torch.nonzero_static(present.flatten(), size=count)[:, 0]
        first = band.count(len(ends))[:, None, None] * band.positions
        positions = (first + (band.starts[..., None] + offsets).minimum(ends)).take(index)
        columns = index, index // band.width, positions, band.labels.take(positions)
        return list(map(cls, *(column.split(band.kernels.BLOCK_CELLS) for column in columns)))


def _group_loss(
    joiner: Projection,
    recursion: Recursion,
    utterance_weights: Tensor | None,
    arcs: Tensor | None,
    group: Group,
) -> list[Tensor]:
    band, kernels = group.band, group.band.kernels
    inputs = group.encoder_out.flatten(0, 1), group.predictor_out.flatten(0, 1)
    dtype = score_dtype(inputs[0].dtype)
    scores = inputs[0].new_zeros(3, *band.starts.shape, band.width, dtype=dtype)
    blocks = []
    for cells in _Cells.in_blocks(band):
        logits = joiner(kernels.joiner_hidden(*inputs, cells.frames, cells.positions))
        scores.view(3, -1).index_copy_(1, cells.index, kernels.arc_scores(logits, cells.labels))
        blocks.append((cells, logits))
    losses, occupancy = recursion.run(band, scores[0], scores[1])
    if arcs is not None:
        arcs[:, group.rows, : band.frames, : band.width] = scores[:2].to(arcs.dtype)
    if utterance_weights is None:
        return [losses]

    blank, symbol = occupancy.score_gradients()
    weights = utterance_weights[group.rows, None, None]
    table = torch.stack([blank + symbol, scores[2], blank * weights, symbol * weights]).flatten(1)
    grads = [torch.zeros_like(rows, dtype=dtype) for rows in inputs]
    for cells, logits in blocks:
        visits, *columns = table.index_select(1, cells.index)
        kept = kernels.significant_cells(visits)
        logit_grad = kernels.logit_gradients(logits, cells.labels, *columns, kept)
        pairs = cells.frames[kept], cells.positions[kept]
        hidden = kernels.joiner_hidden(*inputs, *pairs)
        kernels.joiner_hidden_backward(joiner.backward(hidden, logit_grad), hidden, *pairs, *grads)
    return [losses, grads[0].view_as(group.encoder_out), grads[1].view_as(group.predictor_out)]
