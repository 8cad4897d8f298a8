"""The full, the pruned and the TDT loss, from the logits of any joiner."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mctrain import kernels
from mctrain.kernels.autograd import Gradients, with_backward
from mctrain.kernels.compiling import opaque
from mctrain.kernels.precision import score_dtype
from mctrain.losses.band import Band, check_ranges
from mctrain.losses.recursion import Recursion
from mctrain.losses.reduction import reduce
from mctrain.tensor_checks import check_device, check_floats, check_integers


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
    """Return the unpruned loss (B), from unnormalised `logits` (B,T,U+1,V) and `targets` (B,U).

    `frame_lengths` and `target_lengths` (B) are each utterance's T and U. `variant` is `regular`,
    `modified` or `constrained`. `delay_penalty` favours early tokens.
    `reduction` is `none` or `sum`.
    """
    _check_full(logits, targets)
    indices = None, targets, frame_lengths, target_lengths
    return reduce(_band_loss(logits, indices, Recursion(variant, delay_penalty)), reduction)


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
    The other arguments are those of `rnnt_loss`.
    """
    check_floats("logits", logits, "B,T,R,V", None, None, None, None)
    check_ranges(ranges, *logits.shape[:3])
    indices = ranges, targets, frame_lengths, target_lengths
    return reduce(_band_loss(logits, indices, Recursion(variant, delay_penalty)), reduction)


def tdt_loss(
    logits: Tensor,
    duration_logits: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    *,
    durations: Sequence[int],
    sigma: float = 0.0,
    delay_penalty: float = 0.0,
    reduction: str = "none",
) -> Tensor:
    """Return a token-and-duration transducer's loss (B), from `logits` (B,T,U+1,V).

    `duration_logits` (B,T,U+1,D) are of the `durations`, such as (0, 1, 2, 3, 4), and are
    normalised apart. `sigma` is taken off each token's log-probability, which favours long
    durations. The other arguments are those of `rnnt_loss`.
    """
    if not durations:
        raise ValueError("durations must hold at least one number of frames; got none")
    Recursion("regular", delay_penalty, tuple(durations), sigma)  # checks them
    _check_full(logits, targets)
    check_floats("duration_logits", duration_logits, "B,T,U+1,D", *logits.shape[:3], len(durations))
    check_device(logits.device, duration_logits=duration_logits)
    inputs, labels = [logits, duration_logits], (targets, frame_lengths, target_lengths)
    losses, *saved = _tdt_loss(*inputs, *labels, list(durations), sigma, delay_penalty)

    def backward(upstream: Tensor, *tensors: Tensor) -> Gradients:
        by_duration = tensors[-1] * upstream[:, None, None, None]
        return [*_logit_gradients(upstream, *tensors[:-1]), by_duration]

    return reduce(with_backward(losses, inputs, backward, [logits, *saved]), reduction)


def _check_full(logits: Tensor, targets: Tensor) -> None:
    check_floats("logits", logits, "B,T,U+1,V", None, None, None, None)
    check_integers("targets", targets, "B,U", len(logits), None)
    check_floats("logits", logits, "B,T,U+1,V", None, None, targets.shape[1] + 1, None)


def _band_loss(logits: Tensor, indices: tuple[Tensor | None, ...], recursion: Recursion) -> Tensor:
    losses, *saved = _logit_loss(logits, *indices, recursion.variant, recursion.delay_penalty)
    return with_backward(losses, [logits], _logit_gradients, [logits, *saved])


def _loss_outputs(logits: Tensor, *_: Any) -> list[Tensor]:
    cells, dtype = logits.shape[:3], score_dtype(logits.dtype)
    losses, *arcs = (logits.new_empty(x, dtype=dtype) for x in (cells[:1], cells, cells, cells))
    return [losses, logits.new_empty(cells, dtype=torch.int64), *arcs]


@opaque(_loss_outputs)
def _logit_loss(
    logits: Tensor,
    ranges: Tensor | None,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    variant: str,
    delay_penalty: float,
) -> list[Tensor]:
    """Return the losses, and each cell's label, normaliser and two weights."""
    band = Band.full(logits, logits.shape[3], targets, frame_lengths, target_lengths)
    band = band if ranges is None else band.pruned(ranges)
    labels, (blank, symbol, normaliser) = _arcs(logits, band)
    losses, occupancy = Recursion(variant, delay_penalty).run(band, blank, symbol)
    return [losses, labels, normaliser, *occupancy.score_gradients()]


def _tdt_outputs(logits: Tensor, duration_logits: Tensor, *_: Any) -> list[Tensor]:
    losses, *others = _loss_outputs(logits)
    return [losses, *others, losses.new_empty(duration_logits.shape)]


@opaque(_tdt_outputs)
def _tdt_loss(
    logits: Tensor,
    duration_logits: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    durations: list[int],
    sigma: float,
    delay_penalty: float,
) -> list[Tensor]:
    """Return what `_logit_loss` does, and the gradients by `duration_logits`."""
    band = Band.full(logits, logits.shape[3], targets, frame_lengths, target_lengths)
    labels, (blank, symbol, normaliser) = _arcs(logits, band)
    duration = duration_logits.where(labels[..., None] >= 0, 0).log_softmax(3, dtype=blank.dtype)
    recursion = Recursion("regular", delay_penalty, tuple(durations), sigma)
    losses, occupancy = recursion.run(band, blank, symbol, duration=duration)
    by_duration = occupancy.duration_gradients(duration)
    return [losses, labels, normaliser, *occupancy.score_gradients(), by_duration]


@opaque(lambda _upstream, logits, *_: [logits.new_empty(logits.shape)])
def _logit_gradients(
    upstream: Tensor,
    logits: Tensor,
    labels: Tensor,
    normaliser: Tensor,
    blank: Tensor,
    symbol: Tensor,
) -> list[Tensor]:
    columns = labels, normaliser, blank * upstream[:, None, None], symbol * upstream[:, None, None]
    backend = kernels.kernels_for(logits.device)
    grad = backend.logit_gradients(_rows(logits), *map(torch.flatten, columns))
    return [grad.view(logits.shape).to(logits.dtype)]


def _arcs(logits: Tensor, band: Band) -> tuple[Tensor, Tensor]:
    """Return each cell's label (B,T,R), and its `arc_scores` (3,B,T,R)."""
    labels = _cell_labels(band)
    return labels, band.kernels.arc_scores(_rows(logits), labels.flatten()).view(3, *labels.shape)


def _rows(logits: Tensor) -> Tensor:
    return logits.to(kernels.kernels_for(logits.device).storage_dtype(logits.dtype)).flatten(0, 2)


def _cell_labels(band: Band) -> Tensor:
    """Return the label of each cell (B,T,R), or -1 for padding."""
    positions = band.count(band.width).expand(len(band.labels), band.frames, -1)
    if band.starts is not None:
        positions = positions + band.starts[..., None]
    ends = band.target_lengths[:, None, None]
    labels = band.labels.gather(1, positions.minimum(ends).flatten(1)).view_as(positions)
    return labels.where(band.frame_mask()[..., None] & (positions <= ends), -1)
