"""The exact or the pruned loss of an RNN-T or a TDT, from its joiner alone.

Logits exist for one block of cells at a time. The backward pass computes them again, which on a
CPU it does only for the cells that paths visit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from mctrain.kernels.autograd import Gradients, with_backward
from mctrain.kernels.precision import score_dtype
from mctrain.losses.band import Band
from mctrain.losses.cells import ACTIVATIONS, Activation, Joiner, chosen_cells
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
    recursion = Recursion(variant, delay_penalty, tuple(durations), sigma)
    check_choice("activation", activation, tuple(ACTIVATIONS))
    if band is not None:
        check_width("band", band)
    check_joiner(encoder_out, predictor_out, joiner.weight, joiner.bias, targets)
    if (duration_joiner is None) == bool(durations):
        raise ValueError("duration_joiner and durations must be given together")
    extra: tuple[Tensor | None, Tensor | None] = None, None
    if duration_joiner is not None:
        extra, shape = (
            (duration_joiner.weight, duration_joiner.bias),
            (len(durations), encoder_out.shape[2]),
        )
        check_floats("duration_joiner.weight", duration_joiner.weight, "D,J", *shape)
        check_device(encoder_out.device, duration_joiner=duration_joiner.weight)
    head = Head(encoder_out, predictor_out, [(joiner.weight, joiner.bias)])
    whole = Band.full(encoder_out, head.vocabulary, targets, frame_lengths, target_lengths)
    leaves, dtype = [*head.leaves, *extra], whole.kernels.storage_dtype(head.product_dtype())
    prepare = partial(_joiner, whole, ACTIVATIONS[activation], dtype)
    with torch.no_grad(), torch.autocast(whole.device.type, enabled=False):
        prepared = prepare(*leaves)
        places = chosen_cells(prepared, whole, recursion, band)
        scores = _scores(prepared, whole, places)
        losses, occupancy = recursion.run(whole, *scores[1:3], duration=scores[3:].movedim(0, 3))
        losses = losses.masked_fill(scores[0].isnan().flatten(1).any(1), torch.nan)
    saved = places, scores, occupancy.durations, *occupancy.score_gradients()

    def backward(upstream: Tensor, *tensors: Tensor) -> Gradients:
        given = tensors[len(saved) :]
        with torch.autocast(whole.device.type, enabled=False):
            grads = _gradients(prepare(*given), whole, upstream, *tensors[: len(saved)])
        return [None if leaf is None else grad for leaf, grad in zip(given, grads, strict=True)]

    return JoinerLosses(with_backward(losses, leaves, backward, [*saved, *leaves]), scores[1:])


def _joiner(
    band: Band,
    activation: Activation,
    dtype: torch.dtype,
    encoder_out: Tensor,
    predictor_out: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    duration_weight: Tensor | None,
    duration_bias: Tensor | None,
) -> Joiner:
    encoder_out = encoder_out.to(dtype).where(band.frame_mask()[..., None], 0)
    predictor_out = predictor_out.to(dtype).where(band.position_mask()[..., None], 0)
    rows = (weight[:0] if duration_weight is None else duration_weight).to(dtype)
    offsets = rows.new_zeros(len(rows)) if duration_bias is None else duration_bias.to(dtype)
    return Joiner(encoder_out, predictor_out, activation, (weight, bias), (rows, offsets))


def _blocks(joiner: Joiner, band: Band, places: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield some cells' places, frames, positions and labels (N), and hidden layer (N,J)."""
    size = max(_FEWEST_BLOCK_CELLS, band.kernels.GROUP_ELEMENTS // len(joiner.tokens[0]))
    encoder_out, predictor_out = (
        joiner.encoder_out.flatten(0, 1),
        joiner.predictor_out.flatten(0, 1),
    )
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
    duration_visits: Tensor | None,
    *visits: Tensor,
) -> list[Tensor]:
    """Return the gradients by the two inputs, and by each layer's weight and bias."""
    kernels, sides = band.kernels, (joiner.encoder_out, joiner.predictor_out)
    if (kept := kernels.significant_cells(*visits, places)) is not None:
        places = places[kept]
    columns = [x.flatten() for x in (scores[0], *(x * upstream[:, None, None] for x in visits))]
    if duration_visits is not None:
        expected = scores[3:].movedim(0, 3).exp() * duration_visits.sum(3, keepdim=True)
        by_duration = ((expected - duration_visits) * upstream[:, None, None, None]).flatten(0, 2)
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
        if duration_visits is not None:
            duration_grad = by_duration[block]
            grad.addmm_(duration_grad, joiner.durations[0].to(scores.dtype))
            grads[2].addmm_(duration_grad.T, hidden)
            grads[3] += duration_grad.sum(0)
        grad *= joiner.activation.slope(hidden)
        grads[0].flatten(0, 1).index_add_(0, frames, grad)
        grads[1].flatten(0, 1).index_add_(0, positions, grad)
    layer_grads = (x[0, : len(joiner.tokens[0])] for x in projections.gradients())
    return [*grads[:2], *layer_grads, *grads[2:]]
