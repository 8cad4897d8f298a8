"""A group's pruned loss and its gradients, with the joiner computed on unpadded cells alone."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype
from mctrain.kernels.reference.projection import Projections, Shares
from mctrain.losses.band import Band
from mctrain.losses.groups import Group
from mctrain.losses.recursion import Recursion


class _Block(NamedTuple):
    """The N cells of one matrix product, as `band_cells` lists them, and their activations."""

    places: Tensor
    frames: Tensor
    positions: Tensor
    labels: Tensor
    shares: Shares
    hidden: Tensor  # (N,J)
    logits: Tensor  # (N,V)


class JoinerLoss:
    """The `losses` (B) of `group` inside `band`. Each head's joiner is its one of `layers`.

    With `keep_arcs`, `arcs` (2,B,T,R) has the log-probabilities of the blank and the symbol arcs.
    """

    def __init__(
        self,
        group: Group,
        band: Band,
        recursion: Recursion,
        projections: Projections,
        layers: range,
        keep_arcs: bool = False,
    ) -> None:
        self._group, self._band, self._projections = group, band, projections
        kernels, transcripts = band.kernels, band.transcripts
        counts = transcripts.frame_counts * np.minimum(band.width, transcripts.token_counts + 1)
        count, shares = int(counts.sum()), group.shares(layers, np.append(0, counts.cumsum()))
        lengths = band.frame_lengths, band.target_lengths
        cells = kernels.band_cells(band.starts, band.labels, *lengths, band.width, count)
        inputs = group.encoder_out.flatten(0, 1), group.predictor_out.flatten(0, 1)
        allocate = inputs[0].new_zeros if keep_arcs else inputs[0].new_empty
        scores = allocate(
            (3, len(counts), band.frames, band.width), dtype=score_dtype(inputs[0].dtype)
        )
        self._blocks = []
        for first in range(0, count, kernels.BLOCK_CELLS):
            places, frames, positions, labels = cells[:, first : first + kernels.BLOCK_CELLS]
            inside = _within(shares, first, len(places))
            hidden = kernels.joiner_hidden(*inputs, frames, positions)
            logits = projections(hidden, inside)
            kernels.arc_scores(logits, labels, places, scores.view(3, -1))
            self._blocks.append(_Block(places, frames, positions, labels, inside, hidden, logits))
        self.arcs, self._normalisers = scores[:2], scores[2].flatten()
        self.losses, self._occupancy = recursion.run(band, scores[0], scores[1])

    def gradients(self, weights: Tensor | None = None) -> list[Tensor]:
        """Return the gradients of the losses' sum by the group's two outputs. Call it once.

        `weights` (B) weight the sum. The layers' gradients go to the projections.
        """
        kernels, sides = self._band.kernels, (self._group.encoder_out, self._group.predictor_out)
        visits = self._occupancy.score_gradients()
        arcs = [(x if weights is None else x * weights[:, None, None]).flatten() for x in visits]
        sizes = [side.shape[0] * side.shape[1] for side in sides]
        grads = self._normalisers.new_zeros(sum(sizes), sides[0].shape[2]).split(sizes)
        while self._blocks:
            places, frames, positions, labels, shares, hidden, logits = self._blocks.pop()
            kept = kernels.significant_cells(*visits, places) if len(shares) == 1 else None
            logit_grad = kernels.logit_gradients(
                logits, labels, self._normalisers, *arcs, places, kept, overwrite=True
            )
            if kept is not None:
                if not len(kept):
                    continue
                frames, positions, hidden = (
                    x.index_select(0, kept) for x in (frames, positions, hidden)
                )
                shares = _within(shares, 0, len(kept))
            hidden_grad = self._projections.backward(hidden, logit_grad, shares)
            kernels.joiner_hidden_backward(hidden_grad, hidden, frames, positions, *grads)
        return list(map(torch.Tensor.view_as, grads, sides))


def _within(shares: Shares, first: int, count: int) -> Shares:
    """Return the shares of the `count` rows from `first` on, counted from there."""
    runs = ((layer, max(x.start - first, 0), min(x.stop - first, count)) for layer, x in shares)
    return [(layer, slice(start, stop)) for layer, start, stop in runs if stop > start]
