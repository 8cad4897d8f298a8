"""Deal the utterances of one or more heads into groups, so that logits never pile up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from mctrain import kernels
from mctrain.kernels.reference.projection import Layer, Shares
from mctrain.kernels.upload import upload
from mctrain.losses.band import Band
from mctrain.losses.transcripts import Transcripts


@dataclass(frozen=True)
class Head:
    """A head's inputs, and its layers from J to V, of which the joiner's is the last."""

    encoder_out: Tensor  # (B,T,J)
    predictor_out: Tensor  # (B,U+1,J)
    layers: Sequence[Layer]

    @property
    def leaves(self) -> list[Tensor | None]:
        """All that has a gradient, in the order in which gradients are listed."""
        return [self.encoder_out, self.predictor_out, *[x for layer in self.layers for x in layer]]

    @property
    def vocabulary(self) -> int:
        return len(self.layers[-1][0])

    def product_dtype(self) -> torch.dtype:
        """Return the dtype of the matrix products: autocast's if it is on, or the widest given."""
        operands = self.encoder_out, self.predictor_out, *[weight for weight, _ in self.layers]
        dtype = reduce(torch.promote_types, [operand.dtype for operand in operands])
        device_type = self.encoder_out.device.type
        if dtype != torch.float64 and torch.is_autocast_enabled(device_type):
            return torch.get_autocast_dtype(device_type)
        return dtype


@dataclass(frozen=True)
class Group:
    """Some utterances, head after head, cut to their own longest one and padded with 0."""

    utterances: np.ndarray  # their numbers among those of all heads
    heads: Sequence[slice]  # where each head's utterances are
    band: Band
    encoder_out: Tensor  # (B,T,J)
    predictor_out: Tensor  # (B,U+1,J)

    def shares(self, layers: range, first_rows: np.ndarray) -> Shares:
        """Give each head's rows to its one of `layers`. Utterance b starts at `first_rows[b]`."""
        runs = (slice(int(first_rows[x.start]), int(first_rows[x.stop])) for x in self.heads)
        return [(layer, x) for layer, x in zip(layers, runs, strict=True) if x.stop > x.start]


def groups(
    heads: Sequence[Head], transcripts: Transcripts, dtype: torch.dtype, width: int, is_full: bool
) -> Iterator[Group]:
    """Yield groups of like length, the longest first, for a band of `width`.

    `is_full` leaves room for the simple loss, whose lattice has all positions.
    """
    device, hidden = heads[0].encoder_out.device, heads[0].encoder_out.shape[2]
    backend, widest = kernels.kernels_for(device), max(hidden, *(x.vocabulary for x in heads))
    elements = width * widest
    if is_full:  # the logits, their exponentials and two gradients are alive at once
        elements = max(elements, 4 * max(widest, transcripts.targets.shape[1]))
    firsts = np.array([0, *accumulate(len(head.encoder_out) for head in heads)])
    order = np.argsort(-transcripts.frame_counts, kind="stable")
    while len(order):
        frames = int(transcripts.frame_counts[order[0]])
        size = max(1, backend.GROUP_ELEMENTS // (elements * frames))
        utterances, order = np.sort(order[:size]), order[size:]
        bounds = utterances.searchsorted(firsts)
        rows = utterances - firsts[:-1].repeat(np.diff(bounds))
        band = Band.of(transcripts.select(utterances), frames, device, rows)
        encoder_out, predictor_out = (
            torch.empty(len(rows), length, hidden, dtype=dtype, device=device)
            for length in (frames, band.positions)
        )
        parts = [slice(*pair) for pair in pairwise(bounds.tolist())]
        for head, part in zip(heads, parts, strict=True):
            if part.stop > part.start:
                for source, lengths, out in (
                    (head.encoder_out, band.frame_lengths, encoder_out),
                    (head.predictor_out, band.position_lengths, predictor_out),
                ):
                    backend.gather_rows(source, band.rows[part], lengths[part], out[part])
        yield Group(utterances, parts, band, encoder_out, predictor_out)


def assemble(parts: Sequence[tuple[np.ndarray, Tensor]], whole: Tensor) -> Tensor:
    """Return a tensor like `whole` (B,...) of each group's utterances' values, padded with 0."""
    if len(parts) == 1 and parts[0][1].shape == whole.shape:
        return parts[0][1]
    whole.zero_()
    for rows, (_, values) in zip(upload(whole.device, *(x for x, _ in parts)), parts, strict=True):
        whole[:, *map(slice, values.shape[1:])].index_copy_(0, rows, values)
    return whole
