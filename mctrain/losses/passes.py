"""The native loss step. Heads of like size take one pass, in which only their layers are apart."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mctrain import kernels
from mctrain.kernels.precision import score_dtype
from mctrain.kernels.reference import Projections
from mctrain.losses.bounds import band_starts
from mctrain.losses.groups import Group, Head, assemble, groups
from mctrain.losses.joiner import JoinerLoss
from mctrain.losses.loss_and_grads import LossAndGrads
from mctrain.losses.recursion import Occupancy
from mctrain.losses.simple import SimpleLoss
from mctrain.losses.transcripts import Transcripts

# Heads in a pass are padded to one V: at most twice their own, or this, which costs little.
_SMALL_VOCABULARY = 512


@dataclass(frozen=True)
class Pass:
    """The simple and the pruned losses of all the heads' utterances, and their bounds."""

    result: LossAndGrads
    starts: Tensor  # (B,T)
    arcs: Tensor | None  # (2,B,T,R)


def passes(heads: Sequence[Head], widths: Sequence[int]) -> Iterator[list[int]]:
    """Yield the numbers of heads that can share a pass, given each one's R."""
    alike = defaultdict(list)
    for number, (head, width) in enumerate(zip(heads, widths, strict=True)):
        device, hidden = head.encoder_out.device, head.encoder_out.shape[2]
        alone = None if kernels.kernels_for(device).HEADS_SHARE_GROUPS else number
        alike[device, hidden, head.product_dtype(), width, alone].append(number)
    for numbers in alike.values():
        while numbers:
            limit = max(_SMALL_VOCABULARY, 2 * min(heads[n].vocabulary for n in numbers))
            yield [n for n in numbers if heads[n].vocabulary <= limit]
            numbers = [n for n in numbers if heads[n].vocabulary > limit]


@torch.no_grad()
def run_pass(
    heads: Sequence[Head],
    transcripts: Transcripts,
    loss: SimpleLoss,
    width: int,
    dtype: torch.dtype,
    differentiate: bool,
    keep_arcs: bool,
) -> Pass:
    """Take the simple loss, the bounds and the pruned loss, a group of utterances at a time."""
    model, size = heads[0].encoder_out, len(transcripts)
    backend, frames = kernels.kernels_for(model.device), max(x.encoder_out.shape[1] for x in heads)
    dtype, width = backend.storage_dtype(dtype), min(width, transcripts.targets.shape[1] + 1)
    result = LossAndGrads(model.new_empty(size, 2, dtype=score_dtype(dtype)))
    layers = [layer for head in heads for layer in head.layers]
    losses, starts, arcs = [], [], []
    with torch.autocast(model.device.type, enabled=False):
        projections = backend.Projections(layers, dtype)
        for group in groups(heads, transcripts, dtype, width, is_full=True):
            band = replace(group.band, width=min(width, group.band.positions))
            simple, occupancy, simple_grads = _simple(group, loss, projections, differentiate)
            bounds = band_starts(occupancy, band.frame_lengths, band.target_lengths, band.width)
            del occupancy
            band, joiners = replace(band, starts=bounds), range(2, len(layers), 3)
            pruned = JoinerLoss(group, band, loss.recursion, projections, joiners, keep_arcs)
            if differentiate:
                result.add_group(group, simple_grads, pruned.gradients())
            if band.frames < frames:
                bounds = torch.cat([bounds, bounds[:, -1:].expand(-1, frames - band.frames)], 1)
            losses.append((group.utterances, torch.stack([simple, pruned.losses], 1)))
            starts.append((group.utterances, bounds))
            if keep_arcs:
                arcs.append((group.utterances, pruned.arcs.movedim(0, 1)))
    result.losses = assemble(losses, result.losses)
    result.layer_grads = projections.gradients() if differentiate else ()
    all_starts = assemble(starts, model.new_empty(size, frames, dtype=torch.int64))
    if not keep_arcs:
        return Pass(result, all_starts, None)
    all_arcs = assemble(arcs, result.losses.new_empty(size, 2, frames, width))
    return Pass(result, all_starts, all_arcs.movedim(1, 0))


def _simple(
    group: Group, loss: SimpleLoss, projections: Projections, differentiate: bool
) -> tuple[Tensor, Occupancy, list[Tensor]]:
    """Return the simple losses, their occupancies, and any gradients by the group's outputs."""
    sides, size = (group.encoder_out, group.predictor_out), len(group.utterances)
    rows = [side.flatten(0, 1) for side in sides]
    shares = [
        group.shares(range(k, 3 * len(group.heads), 3), side.shape[1] * np.arange(size + 1))
        for k, side in enumerate(sides)
    ]
    am, lm = (logits.unflatten(0, (size, -1)) for logits in map(projections, rows, shares))
    losses, occupancy, logit_grads = loss(am, lm, group.band, am.dtype if differentiate else None)
    grads = map(projections.backward, rows, (x.flatten(0, 1) for x in logit_grads), shares)
    return losses, occupancy, list(map(Tensor.view_as, grads, sides))
