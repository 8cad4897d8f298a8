"""The cells on which a joiner is computed: all of them, or those that paths are likely to visit.

A pretrained head has no simple joiner to say where its paths lie. So the joiner itself says it,
with its softmax over blank and the transcript's tokens alone. That is U+1 columns in place of V.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype
from mctrain.kernels.reference.projection import Layer
from mctrain.kernels.upload import upload
from mctrain.losses.band import Band
from mctrain.losses.recursion import Recursion


@dataclass(frozen=True)
class Activation:
    apply: Callable[[Tensor], Tensor]  # in place
    slope: Callable[[Tensor], Tensor]  # from its output


ACTIVATIONS = {
    "tanh": Activation(torch.tanh_, lambda hidden: 1 - hidden.square()),
    "relu": Activation(torch.relu_, lambda hidden: hidden > 0),
}


@dataclass(frozen=True)
class Joiner:
    """A joiner and its inputs, which are 0 in the padding.

    All are in the products' dtype but `tokens`, which is cast where it is used.
    """

    encoder_out: Tensor  # (B,T,J)
    predictor_out: Tensor  # (B,U+1,J)
    activation: Activation
    tokens: Layer
    durations: tuple[Tensor, Tensor]  # a weight (D,J) and a bias (D). D is 0 unless it is a TDT's


def chosen_cells(joiner: Joiner, band: Band, recursion: Recursion, width: int | None) -> Tensor:
    """Return the places in the flattened (B,T,U+1) of each utterance's likeliest `width` * T cells.

    They hold a whole path whenever the lattice does. With no `width`, or so few tokens that the
    estimate would save little, they are all of its cells.
    """
    frames, tokens = band.transcripts.frame_counts, band.transcripts.token_counts
    counts = frames * (tokens + 1)
    chosen = band.frame_mask()[..., None] & band.position_mask()[:, None]
    if width is not None and width < band.positions < len(joiner.tokens[0]) / 2:
        counts = np.minimum(counts, np.maximum(width * frames, frames + tokens))
        blank, symbol, duration = _estimated_arcs(joiner, band)
        visits, on_best_path = (
            torch.add(*recursion.run(band, blank, symbol, best_only, duration)[1].score_gradients())
            for best_only in (False, True)
        )
        priority = (visits + 3 * on_best_path).nan_to_num(0).masked_fill(blank.isnan(), 9)
        priority = priority.where(chosen, -1).flatten(1)  # NaN comes first, so that it shows
        order = priority.argsort(dim=1, descending=True, stable=True)
        is_kept = band.count(order.shape[1]) < upload(band.device, counts)[0][:, None]
        chosen = torch.empty_like(is_kept).scatter_(1, order, is_kept)
    return torch.nonzero_static(chosen.flatten(), size=int(counts.sum()))[:, 0]


def _estimated_arcs(joiner: Joiner, band: Band) -> tuple[Tensor, Tensor, Tensor]:
    """Return the log-probabilities of blank, of the next token (B,T,U+1), and of the durations."""
    (weight, bias), labels = joiner.tokens, band.labels  # whose last column is always blank
    (size, positions), dtype = labels.shape, score_dtype(joiner.encoder_out.dtype)
    extra = [x.expand(size, *x.shape) for x in joiner.durations]
    weights = torch.cat([weight[labels].to(extra[0].dtype), extra[0]], 1).mT
    biases = weight.new_zeros(labels.shape) if bias is None else bias[labels]
    biases = torch.cat([biases.to(dtype), extra[1].to(dtype)], 1)[:, None, None]
    # A token that fills several columns counts once in the normaliser.
    repeats = (labels[:, :, None] == labels[:, None]).sum(2).to(dtype).log()[:, None, None]
    arcs = biases.new_empty(size, band.frames, positions, 2 + extra[0].shape[1])
    step = max(1, band.kernels.GROUP_ELEMENTS // (labels.numel() * max(weights.shape[1:])))
    for frames, part in zip(joiner.encoder_out.split(step, 1), arcs.split(step, 1), strict=True):
        hidden = joiner.activation.apply(frames[:, :, None] + joiner.predictor_out[:, None])
        logits = (hidden.flatten(1, 2) @ weights).unflatten(1, (-1, positions)) + biases
        tokens, durations = logits.tensor_split([positions], 3)
        normaliser = (tokens - repeats).logsumexp(3)
        part[..., 0] = tokens[..., -1] - normaliser
        part[..., 1] = tokens.diagonal(dim1=2, dim2=3) - normaliser
        part[..., 2:] = durations.log_softmax(3)
    return arcs[..., 0], arcs[..., 1], arcs[..., 2:]
