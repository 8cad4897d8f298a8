"""The pruned loss with the joiner inside it, so that no (B,T,R,V) tensor is kept."""

from typing import Any

import torch
from torch import Tensor

from mctrain.kernels.autograd import Gradients, needs_gradients, with_backward
from mctrain.kernels.compiling import opaque
from mctrain.kernels.precision import score_dtype
from mctrain.losses.band import Band, check_ranges
from mctrain.losses.groups import Head, assemble, groups
from mctrain.losses.joiner import JoinerLoss
from mctrain.losses.loss_and_grads import LossAndGrads
from mctrain.losses.recursion import Recursion
from mctrain.losses.reduction import check_reduction, reduce
from mctrain.tensor_checks import check_device, check_floats, check_integers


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
    The other arguments are those of `rnnt_loss`.
    With `reduction="sum"` the gradients are taken while the logits are at hand. With "none" the
    backward pass computes the logits again, as only then is each utterance's weight known.
    """
    check_reduction(reduction)
    recursion = Recursion(variant, delay_penalty)
    check_joiner(encoder_out, predictor_out, weight, bias, targets)
    check_ranges(ranges, *encoder_out.shape[:2])
    head = Head(encoder_out, predictor_out, [(weight, bias)])
    indices, dtype = (ranges, targets, frame_lengths, target_lengths), head.product_dtype()
    options, has_bias = (variant, delay_penalty, dtype), bias is not None
    if reduction == "sum" and needs_gradients(*head.leaves):
        if not torch.compiler.is_compiling():
            return joiner_loss(head, *indices, recursion, dtype, True).sums([head])[0]
        losses, *grads = _fused_loss(*head.leaves, *indices, *options, True, None)
        saved = [*grads[:3], grads[3] if has_bias else None]
        return with_backward(losses.sum(), head.leaves, _scale_all, saved)

    def backward(upstream: Tensor, *saved: Tensor) -> Gradients:
        _, *grads = _fused_loss(*saved, *options, True, upstream)
        return [*grads[:3], grads[3] if has_bias else None]

    [losses] = _fused_loss(*head.leaves, *indices, *options, False, None)
    return reduce(with_backward(losses, head.leaves, backward, [*head.leaves, *indices]), reduction)


def check_joiner(
    encoder_out: Tensor, predictor_out: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor
) -> None:
    """Check the shapes and devices of a joiner's inputs against each other."""
    check_floats("encoder_out", encoder_out, "B,T,J", None, None, None)
    size, _, hidden = encoder_out.shape
    check_floats("weight", weight, "V,J", None, hidden)
    if len(weight) == 0:
        raise ValueError("weight (V,J) must have a row for blank; got none")
    if bias is not None:
        check_floats("bias", bias, "V", len(weight))
    check_integers("targets", targets, "B,U", size, None)
    check_floats("predictor_out", predictor_out, "B,U+1,J", size, targets.shape[1] + 1, hidden)
    check_device(encoder_out.device, predictor_out=predictor_out, weight=weight, bias=bias)


def joiner_loss(
    head: Head,
    ranges: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    recursion: Recursion,
    dtype: torch.dtype,
    differentiate: bool,
    weights: Tensor | None = None,
) -> LossAndGrads:
    """Return the losses and, if asked, the gradients of their sum under any `weights` (B)."""
    whole = Band.full(head.encoder_out, head.vocabulary, targets, frame_lengths, target_lengths)
    whole, dtype = whole.pruned(ranges), whole.kernels.storage_dtype(dtype)
    result = LossAndGrads(head.encoder_out.new_empty(len(ranges), 1, dtype=score_dtype(dtype)))
    with torch.no_grad(), torch.autocast(whole.device.type, enabled=False):
        projections, parts = whole.kernels.Projections(head.layers, dtype), []
        for group in groups([head], whole.transcripts, dtype, whole.width, is_full=False):
            band = group.band.pruned_as(whole)
            loss = JoinerLoss(group, band, recursion, projections, range(1))
            parts.append((group.utterances, loss.losses[:, None]))
            if differentiate:
                result.add_group(
                    group, loss.gradients(None if weights is None else weights[band.rows])
                )
        result.losses = assemble(parts, result.losses)
        result.layer_grads = projections.gradients() if differentiate else ()
    return result


def _scale_all(upstream: Tensor, *grads: Tensor | None) -> Gradients:
    return [None if grad is None else grad * upstream for grad in grads]


def _outputs(
    encoder_out: Tensor, predictor_out: Tensor, weight: Tensor, *rest: Any
) -> list[Tensor]:
    dtype, differentiate, _ = rest[-3:]
    shapes = [encoder_out.shape, predictor_out.shape, weight.shape, weight.shape[:1]]
    shapes = [encoder_out.shape[:1], *(shapes if differentiate else ())]
    return [weight.new_empty(shape, dtype=score_dtype(dtype)) for shape in shapes]


@opaque(_outputs)
def _fused_loss(
    encoder_out: Tensor,
    predictor_out: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    ranges: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    variant: str,
    delay_penalty: float,
    dtype: torch.dtype,
    differentiate: bool,
    weights: Tensor | None,
) -> list[Tensor]:
    head = Head(encoder_out, predictor_out, [(weight, bias)])
    indices = ranges, targets, frame_lengths, target_lengths
    recursion = Recursion(variant, delay_penalty)
    result = joiner_loss(head, *indices, recursion, dtype, differentiate, weights)
    return [result.losses[:, 0], *(result.gradients(head, 0) if differentiate else ())]
