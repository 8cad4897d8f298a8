"""The exact or the pruned loss of an RNN-T or a TDT, from its joiner alone.

Logits exist for one block of cells at a time. The backward pass computes them again, which on a
CPU it does only for the cells that paths visit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from mctrain.kernels.autograd import Gradients, with_backward
from mctrain.kernels.compiling import opaque
from mctrain.kernels.precision import score_dtype
from mctrain.losses.band import Band
from mctrain.losses.cells import ACTIVATIONS, Joiner, chosen_cells
from mctrain.losses.fused import check_joiner
from mctrain.losses.groups import Head
from mctrain.losses.recursion import Recursion
from mctrain.tensor_checks import check_choice, check_device, check_floats, check_width

_FEWEST_BLOCK_CELLS = 1024  # with fewer, adding up the weight's gradients takes longer than they do


@dataclass(frozen=True)
class JoinerLosses:
    losses: Tensor  # (B), with gradients. Infinite for an utterance that has no path
    # (2+D,B,T,U+1): the log-probabilities of blank, of the next token, and of each duration.
    # They are -inf in the padding, and in cells that were pruned.
    arcs: Tensor


def transducer_loss(
    encoder_out: Tensor,
    predictor_out: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    *,
    joiner: nn.Linear,
    activation: str = "tanh",
    duration_joiner: nn.Linear | None = None,
    durations: Sequence[int] = (),
    sigma: float = 0.0,
    band: int | None = None,
    variant: str = "regular",
    delay_penalty: float = 0.0,
) -> JoinerLosses:
    """Return the losses of `encoder_out` (B,T,J), `predictor_out` (B,U+1,J) and `targets` (B,U).

    The logits are `joiner(activation(encoder_out[t] + predictor_out[u]))`, where `activation` is
    `tanh` or `relu`. A TDT also has a `duration_joiner` on the same input, and `durations` and
    `sigma` as in `tdt_loss`. The layers' `weight` and `bias` are read, and they are not called.
    With a `band` the loss is pruned to that many cells a frame, on average, and else it is exact.
    The other arguments are those of `rnnt_loss`.
    """
    Recursion(variant, delay_penalty, tuple(durations), sigma)  # checks them
    check_choice("activation", activation, tuple(ACTIVATIONS))
    if band is not None:
        check_width("band", band)
    check_joiner(encoder_out, predictor_out, joiner.weight, joiner.bias, targets)
    if (duration_joiner is None) == bool(durations):
        raise ValueError("duration_joiner and durations must be given together")
    extra: tuple[Tensor | None, Tensor | None] = None, None
    if duration_joiner is not None:
        extra = duration_joiner.weight, duration_joiner.bias
        shape = len(durations), encoder_out.shape[2]
        check_floats("duration_joiner.weight", duration_joiner.weight, "D,J", *shape)
        check_device(encoder_out.device, duration_joiner=duration_joiner.weight)
    head = Head(encoder_out, predictor_out, [(joiner.weight, joiner.bias)])
    leaves, labels = [*head.leaves, *extra], [targets, frame_lengths, target_lengths]
    options, rules = (activation, head.product_dtype()), (variant, delay_penalty, sigma)
    losses, *saved = _joiner_loss(leaves, labels, *options, list(durations), *rules, band)

    def backward(upstream: Tensor, *tensors: Tensor) -> Gradients:
        given, indices, results = (list(x) for x in (tensors[:6], tensors[6:9], tensors[9:]))
        grads = _joiner_gradients(given, indices, *options, upstream, *results)
        return [None if leaf is None else grad for leaf, grad in zip(given, grads, strict=True)]

    losses = with_backward(losses, leaves, backward, [*leaves, *labels, *saved])
    return JoinerLosses(losses, saved[0][1:])


def _loss_outputs(
    leaves: list[Tensor], _labels: Any, _name: str, dtype: torch.dtype, durations: Any, *_: Any
) -> list[Tensor]:
    model, count = leaves[0], len(durations)
    cells = *model.shape[:2], leaves[1].shape[1]
    shapes = cells[:1], (3 + count, *cells), (*cells, count), cells, cells
    places = model.new_empty(cells, dtype=torch.int64).flatten()
    floats = (model.new_empty(shape, dtype=score_dtype(dtype)) for shape in shapes)
    return [*floats, places, places.new_empty((), device="cpu")]


@opaque(_loss_outputs)
def _joiner_loss(
    leaves: list[Tensor | None],
    labels: list[Tensor],
    activation: str,
    dtype: torch.dtype,
    durations: list[int],
    variant: str,
    delay_penalty: float,
    sigma: float,
    width: int | None,
) -> list[Tensor]:
    """Return the losses, and the last arguments of `_joiner_gradients`."""
    joiner, band = _prepared(labels, activation, dtype, *leaves)
    recursion = Recursion(variant, delay_penalty, tuple(durations), sigma)
    with torch.autocast(band.device.type, enabled=False):
        places = chosen_cells(joiner, band, recursion, width)
        scores = _scores(joiner, band, places)
    duration = scores[3:].movedim(0, 3)
    losses, occupancy = recursion.run(band, scores[1], scores[2], duration=duration)
    losses = losses.masked_fill(scores[0].isnan().flatten(1).any(1), torch.nan)
    grads = occupancy.duration_gradients(duration), *occupancy.score_gradients()
    # An operator's shapes cannot follow the lengths, so the number of places goes beside them.
    padded = pad(places, (0, scores[0].numel() - len(places)))
    return [losses, scores, *grads, padded, torch.tensor(len(places), device="cpu")]


def _gradient_outputs(
    leaves: list[Tensor], _labels: Any, _name: str, _dtype: Any, _: Any, scores: Tensor, *__: Any
) -> list[Tensor]:
    shapes, extra = [x.shape for x in leaves[:3]], (len(scores) - 3, leaves[2].shape[1])
    return [scores.new_empty(shape) for shape in (*shapes, shapes[2][:1], extra, extra[:1])]


@opaque(_gradient_outputs)
def _joiner_gradients(
    leaves: list[Tensor | None],
    labels: list[Tensor],
    activation: str,
    dtype: torch.dtype,
    upstream: Tensor,
    scores: Tensor,
    by_duration: Tensor,
    blank: Tensor,
    symbol: Tensor,
    places: Tensor,
    count: Tensor,
) -> list[Tensor]:
    joiner, band = _prepared(labels, activation, dtype, *leaves)
    with torch.autocast(band.device.type, enabled=False):
        places = places[: int(count)]
        return _gradients(joiner, band, upstream, places, scores, by_duration, blank, symbol)


def _prepared(
    labels: list[Tensor], activation: str, dtype: torch.dtype, *leaves: Any
) -> tuple[Joiner, Band]:
    encoder_out, predictor_out, weight, bias, duration_weight, duration_bias = leaves
    band = Band.full(encoder_out, len(weight), *labels)
    dtype = band.kernels.storage_dtype(dtype)
    encoder_out = encoder_out.to(dtype).where(band.frame_mask()[..., None], 0)
    predictor_out = predictor_out.to(dtype).where(band.position_mask()[..., None], 0)
    rows = (weight[:0] if duration_weight is None else duration_weight).to(dtype)
    offsets = rows.new_zeros(len(rows)) if duration_bias is None else duration_bias.to(dtype)
    layers = (weight, bias), (rows, offsets)
    return Joiner(encoder_out, predictor_out, ACTIVATIONS[activation], *layers), band


def _blocks(joiner: Joiner, band: Band, places: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield some cells' places, frames, positions and labels (N), and hidden layer (N,J)."""
    size = max(_FEWEST_BLOCK_CELLS, band.kernels.GROUP_ELEMENTS // len(joiner.tokens[0]))
    encoder_out = joiner.encoder_out.flatten(0, 1)
    predictor_out = joiner.predictor_out.flatten(0, 1)
    for first in range(0, len(places), size):
        block = places[first : first + size]
        frames = block // band.positions
        positions = frames // band.frames * band.positions + block % band.positions
        hidden = encoder_out.index_select(0, frames).add_(predictor_out.index_select(0, positions))
        yield block, frames, positions, band.labels.take(positions), joiner.activation.apply(hidden)


def _scores(joiner: Joiner, band: Band, places: Tensor) -> Tensor:
    """Return (3+D,B,T,U+1): the tokens' log-normaliser, and then the `arcs` of `JoinerLosses`."""
    kernels, dtype = band.kernels, joiner.encoder_out.dtype
    shape = 3 + len(joiner.durations[0]), len(band.labels), band.frames, band.positions
    scores = places.new_full(shape, -torch.inf, dtype=score_dtype(dtype))
    projections = kernels.Projections([joiner.tokens], dtype)
    for block, _, _, labels, hidden in _blocks(joiner, band, places):
        tokens = kernels.arc_scores(projections(hidden, [(0, slice(len(block)))]), labels)
        durations = linear(hidden, *joiner.durations).log_softmax(1, dtype=scores.dtype)
        scores.flatten(1).index_copy_(1, block, torch.cat([tokens.roll(1, 0), durations.T]))
    return scores


def _gradients(
    joiner: Joiner,
    band: Band,
    upstream: Tensor,
    places: Tensor,
    scores: Tensor,
    by_duration: Tensor,
    *visits: Tensor,
) -> list[Tensor]:
    """Return the gradients by the two inputs, and by each layer's weight and bias."""
    kernels, sides = band.kernels, (joiner.encoder_out, joiner.predictor_out)
    if (kept := kernels.significant_cells(*visits, places)) is not None:
        places = places[kept]
    columns = [x.flatten() for x in (scores[0], *(x * upstream[:, None, None] for x in visits))]
    by_duration = (by_duration * upstream[:, None, None, None]).flatten(0, 2)
    grads = [scores.new_zeros(x.shape) for x in (*sides, *joiner.durations)]
    projections = kernels.Projections([joiner.tokens], sides[0].dtype)
    for block, frames, positions, labels, hidden in _blocks(joiner, band, places):
        shares = [(0, slice(len(block)))]
        logit_grad = kernels.logit_gradients(
            projections(hidden, shares), labels, *columns, block, overwrite=True
        )
        grad = projections.backward(hidden, logit_grad, shares).to(scores.dtype)
        del logit_grad
        hidden = hidden.to(scores.dtype)
        if by_duration.shape[1]:
            duration_grad = by_duration[block]
            grad.addmm_(duration_grad, joiner.durations[0].to(scores.dtype))
            grads[2].addmm_(duration_grad.T, hidden)
            grads[3] += duration_grad.sum(0)
        grad *= joiner.activation.slope(hidden)
        grads[0].flatten(0, 1).index_add_(0, frames, grad)
        grads[1].flatten(0, 1).index_add_(0, positions, grad)
    layer_grads = (x[0, : len(joiner.tokens[0])].to(scores.dtype) for x in projections.gradients())
    return [*grads[:2], *layer_grads, *grads[2:]]
