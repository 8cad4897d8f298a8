"""The full and the pruned loss, from the logits of any joiner."""

import torch
from torch import Tensor

from mctrain.losses.band import Band
from mctrain.losses.gradients import reduce, with_backward
from mctrain.losses.recursion import Recursion
from mctrain.tensor_checks import check_floats


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    *,
    variant: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "none",
) -> Tensor:
    """Return the unpruned loss (B), from unnormalised `logits` (B,T,U+1,V) and `targets` (B,U)."""
    check_floats("logits", logits, "B,T,U+1,V", None, None, None, None)
    band = Band.full(logits, logits.shape[3], targets, frame_lengths, target_lengths)
    check_floats("logits", logits, "B,T,U+1,V", None, None, band.width, None)
    return reduce(_band_loss(logits, band, Recursion(variant, delay_penalty)), reduction)


def pruned_rnnt_loss(
    logits: Tensor,
    ranges: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    *,
    variant: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "none",
) -> Tensor:
    """Return the loss (B) over the paths inside `ranges` (B,T,R), from `logits` (B,T,R,V).

    `logits[b,t,r]` is the joiner's unnormalised output for frame t and position `ranges[b,t,r]`.
    """
    check_floats("logits", logits, "B,T,R,V", None, None, None, None)
    band = Band.full(logits, logits.shape[3], targets, frame_lengths, target_lengths)
    band = band.pruned(ranges, logits.shape[2])
    return reduce(_band_loss(logits, band, Recursion(variant, delay_penalty)), reduction)


def _band_loss(logits: Tensor, band: Band, recursion: Recursion) -> Tensor:
    kernels, labels = band.kernels, _cell_labels(band)
    rows = logits.to(kernels.storage_dtype(logits.dtype)).flatten(0, 2).contiguous()
    with torch.no_grad():
        blank, symbol, normaliser = kernels.arc_scores(rows, labels).view(3, *logits.shape[:3])
        losses, occupancy = recursion.run(band, blank, symbol)

    def backward(upstream: Tensor, rows: Tensor, normaliser: Tensor, *arcs: Tensor) -> list[Tensor]:
        weights = [(arc * upstream[:, None, None]).flatten() for arc in arcs]
        cells = band.count(len(rows))
        return [kernels.logit_gradients(rows, labels, normaliser.flatten(), *weights, cells)]

    return with_backward(losses, [rows], backward, [rows, normaliser, *occupancy.score_gradients()])


def _cell_labels(band: Band) -> Tensor:
    """Return the label of each of the B*T*R cells, or -1 for padding."""
    positions = band.starts[..., None] + band.count(band.width)
    ends = band.target_lengths[:, None, None]
    labels = band.labels.gather(1, positions.minimum(ends).flatten(1)).view_as(positions)
    return labels.where(band.frame_mask()[..., None] & (positions <= ends), -1).flatten()
