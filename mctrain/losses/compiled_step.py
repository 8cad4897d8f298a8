"""One head's loss step as a custom operator, for `torch.compile`."""

from typing import Any

import torch
from torch import Tensor

from mctrain.kernels.autograd import Gradients, needs_gradients, with_backward
from mctrain.kernels.compiling import opaque
from mctrain.kernels.precision import score_dtype
from mctrain.losses.bounds import too_narrow
from mctrain.losses.groups import Head
from mctrain.losses.passes import run_pass
from mctrain.losses.recursion import Recursion
from mctrain.losses.simple import SimpleLoss
from mctrain.losses.transcripts import Transcripts


def compiled_step(
    head: Head, labels: tuple[Tensor, Tensor, Tensor], loss: SimpleLoss, band: int, keep_arcs: bool
) -> tuple[Any, ...]:
    """Return the fields of `StepLosses`. `labels` are the targets and the two lengths."""
    differentiate, variant = needs_gradients(*head.leaves), loss.recursion.variant
    layers = [weight for weight, _ in head.layers], [bias for _, bias in head.layers]
    options = loss.lm_scale, loss.am_scale, variant, loss.recursion.delay_penalty, band
    flags = head.product_dtype(), differentiate, keep_arcs
    inputs = head.encoder_out, head.predictor_out
    losses, starts, width, arcs, *grads = _loss_step(*inputs, *layers, *labels, *options, *flags)
    exists = [leaf is not None for leaf in head.leaves]

    def backward(upstream: Tensor, *saved: Tensor) -> Gradients:
        simple, pruned = saved[:6], saved[6:]
        sides = [upstream[0] * simple[k] + upstream[1] * pruned[k] for k in (0, 1)]
        scaled = (
            sides + [upstream[0] * x for x in simple[2:]] + [upstream[1] * x for x in pruned[2:]]
        )
        return [x if wanted else None for x, wanted in zip(scaled, exists, strict=True)]

    sums = with_backward(losses.sum(0), head.leaves, backward, grads)
    kept = width if variant == "regular" else min(band, head.predictor_out.shape[1])
    return sums[0], sums[1], losses[:, 0], losses[:, 1], starts, kept, arcs if keep_arcs else None


def _outputs(
    encoder_out: Tensor, predictor_out: Tensor, weights: list[Tensor], *rest: Any
) -> list[Tensor]:
    (size, frames, _), (band, dtype, differentiate, keep_arcs) = encoder_out.shape, rest[-4:]
    sides = [encoder_out.shape, predictor_out.shape]
    layer = [weights[0].shape, weights[0].shape[:1]]
    width = torch.sym_min(band, predictor_out.shape[1])
    shapes: list[Any] = [(size, 2), (2, size, frames, width) if keep_arcs else (0,)]
    shapes += [*sides, *layer, *layer, *sides, *layer] if differentiate else []
    losses, *others = (encoder_out.new_empty(x, dtype=score_dtype(dtype)) for x in shapes)
    starts = encoder_out.new_empty(size, frames, dtype=torch.int64)
    return [losses, starts, starts.new_empty((), device="cpu"), *others]


@opaque(_outputs)
def _loss_step(
    encoder_out: Tensor,
    predictor_out: Tensor,
    weights: list[Tensor],
    biases: list[Tensor | None],
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    lm_scale: float,
    am_scale: float,
    variant: str,
    delay_penalty: float,
    band: int,
    dtype: torch.dtype,
    differentiate: bool,
    keep_arcs: bool,
) -> list[Tensor]:
    """Return the losses, starts, R and arcs, then the simple and the pruned sum's gradients."""
    head = Head(encoder_out, predictor_out, list(zip(weights, biases, strict=True)))
    labels = targets, frame_lengths, target_lengths
    transcripts = Transcripts.checked(encoder_out, head.vocabulary, *labels)
    width = transcripts.band_width(band, variant)
    if keep_arcs and width > band:
        raise too_narrow("band", band, width)
    loss = SimpleLoss(lm_scale, am_scale, Recursion(variant, delay_penalty))
    done = run_pass([head], transcripts, loss, width, dtype, differentiate, keep_arcs)
    losses, kept = done.result.losses, torch.tensor(min(width, predictor_out.shape[1]))
    results = [losses, done.starts, kept, losses.new_empty(0) if done.arcs is None else done.arcs]
    if differentiate:
        simple, pruned = (done.result.gradients(head, k) for k in (0, 1))
        results += [*simple[:6], *pruned[:2], *pruned[6:]]
    return results
