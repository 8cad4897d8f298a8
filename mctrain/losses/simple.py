"""The simple loss, whose joiner is a sum of logits, smoothed as in Kuang et al. (2022)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mctrain.kernels.autograd import needs_gradients, scale_rows, with_backward
from mctrain.kernels.compiling import opaque
from mctrain.kernels.precision import score_dtype
from mctrain.losses.band import Band
from mctrain.losses.recursion import Occupancy, Recursion
from mctrain.losses.reduction import reduce
from mctrain.losses.unigram import UnigramTerm
from mctrain.tensor_checks import check_device, check_floats, check_integers, check_scales


def simple_rnnt_loss(
    am: Tensor,
    lm: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    *,
    lm_scale: float = 0.0,
    am_scale: float = 0.0,
    variant: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "none",
) -> tuple[Tensor, Occupancy]:
    """Return the loss (B) of the joiner `am[t] + lm[u]`, and its occupancies for `prune_ranges`.

    `am` (B,T,V) and `lm` (B,U+1,V) are unnormalised. Each arc scores

        (1 - lm_scale - am_scale) * log_softmax(am[t] + lm[u])
        + lm_scale * log_softmax(lm[u]) + am_scale * log_softmax(am[t] + log(unigram))

    where the unigram is the mean of `softmax(lm[u])` over the utterance's own positions.
    The other arguments are those of `rnnt_loss`.
    """
    SimpleLoss(lm_scale, am_scale, Recursion(variant, delay_penalty))  # checks them
    check_floats("am", am, "B,T,V", None, None, None)
    check_integers("targets", targets, "B,U", len(am), None)
    check_floats("lm", lm, "B,U+1,V", len(am), targets.shape[1] + 1, am.shape[2])
    check_device(am.device, lm=lm)
    labels = targets, frame_lengths, target_lengths
    options = lm_scale, am_scale, variant, delay_penalty, needs_gradients(am, lm)
    losses, blank, symbol, *grads = _simple_loss(am, lm, *labels, *options)
    losses = with_backward(losses, [am, lm], scale_rows, grads)
    return reduce(losses, reduction), Occupancy(blank, symbol, variant)


@dataclass(frozen=True)
class SimpleLoss:
    """`simple_rnnt_loss` on a checked band, outside autocast."""

    lm_scale: float
    am_scale: float
    recursion: Recursion

    def __post_init__(self) -> None:
        check_scales(self.lm_scale, self.am_scale)

    def __call__(
        self, am: Tensor, lm: Tensor, band: Band, grad_dtype: torch.dtype | None
    ) -> tuple[Tensor, Occupancy, list[Tensor]]:
        """Return the losses, the occupancies and, given a dtype, the gradients by `am` and `lm`."""
        lengths, joint_scale = (band.frame_lengths, band.position_lengths), 1 - self.lm_scale
        scales = joint_scale - self.am_scale, self.lm_scale
        joiner = band.kernels.SimpleJoiner(am, lm, band.labels, *lengths, *scales)
        unigram = UnigramTerm(am, lm, band, self.am_scale) if self.am_scale else None
        if unigram:
            unigram.add_scores(joiner.blank, joiner.symbol)
        losses, occupancy = self.recursion.run(band, joiner.blank, joiner.symbol)
        if grad_dtype is None:
            return losses, occupancy, []
        weights = occupancy.score_gradients()
        grads = joiner.gradients(*weights, grad_dtype)
        if unigram:
            unigram.add_gradients(*weights, *grads)
        return losses, occupancy, grads


def _outputs(am: Tensor, lm: Tensor, *rest: Any) -> list[Tensor]:
    cells = *am.shape[:2], lm.shape[1]
    dtype = score_dtype(torch.promote_types(am.dtype, lm.dtype))
    shapes = [am.shape[:1], cells, cells, *([am.shape, lm.shape] if rest[-1] else [])]
    return [am.new_empty(shape, dtype=dtype) for shape in shapes]


@opaque(_outputs)
def _simple_loss(
    am: Tensor,
    lm: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    lm_scale: float,
    am_scale: float,
    variant: str,
    delay_penalty: float,
    differentiate: bool,
) -> list[Tensor]:
    band = Band.full(am, am.shape[2], targets, frame_lengths, target_lengths)
    loss = SimpleLoss(lm_scale, am_scale, Recursion(variant, delay_penalty))
    dtype = band.kernels.storage_dtype(torch.promote_types(am.dtype, lm.dtype))
    with torch.autocast(band.device.type, enabled=False):
        grad_dtype = score_dtype(dtype) if differentiate else None
        losses, occupancy, grads = loss(am.to(dtype), lm.to(dtype), band, grad_dtype)
    return [losses, occupancy.blank, occupancy.symbol, *grads]
