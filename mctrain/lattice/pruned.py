"""The arcs inside pruning bounds, numbered as by k2's `pruned_ranges_to_lattice`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mctrain import graphs, kernels
from mctrain.kernels.autograd import with_backward
from mctrain.kernels.precision import score_dtype
from mctrain.tensor_checks import check_choice, check_floats, check_integers, checked_lengths

FINAL = -1  # the label of an utterance's last arc


@dataclass(frozen=True)
class Lattice:
    """The first eight fields have an entry for each arc, utterance after utterance.

    An utterance of F frames has F*R + 1 states. State t*R + r is frame t at position `ranges[t,r]`.
    """

    source: Tensor
    destination: Tensor
    label: Tensor
    score: Tensor  # in float32 or wider
    arc_map: Tensor  # where in the flattened logits the score is from, or -1
    utterance: Tensor
    frame: Tensor
    position: Tensor  # the tokens that come before it
    ranges: Tensor  # (B,T,R)
    frame_lengths: Tensor  # (B)

    def totals(self, semiring: str = "log") -> Tensor:
        """(B): the `log` sum or the `max` of each utterance's paths. Autograd tracks it."""
        check_choice("semiring", semiring, ("log", "max"))
        totals, flows = self._flows(best_only=semiring == "max")
        owner = self.utterance
        return with_backward(totals, [self.score], lambda up, flow: [flow * up[owner]], [flows])

    def arc_posteriors(self) -> Tensor:
        return self._flows(best_only=False)[1]

    def best_paths(self) -> list[Tensor]:
        """For each utterance, the numbers of its best path's arcs, in order."""
        taken = self._flows(best_only=True)[1].nonzero()[:, 0]
        counts = self.utterance[taken].bincount(minlength=len(self.ranges))
        return list(taken.split(counts.tolist()))

    def graph(self, utterance: int) -> graphs.Graph:
        """One utterance's lattice. Its final arc becomes a final score."""
        arcs = self.utterance == utterance
        columns = self.source, self.destination, self.label, self.score.detach()
        source, destination, label, score = (column[arcs].cpu().numpy() for column in columns)
        final, inner = np.full(destination[label == FINAL].item(), -np.inf), label != FINAL
        final[source[~inner]] = score[~inner]
        labels = label[inner]
        return graphs.Graph(source[inner], destination[inner], labels, labels, score[inner], final)

    def to_dot(self, utterance: int = 0) -> str:
        """For Graphviz: `dot -Tsvg`."""
        return graphs.to_dot(self.graph(utterance))

    def to_k2(self) -> Any:
        """A k2 FsaVec with the same arcs in the same order, whose scores autograd tracks."""
        import k2

        unscored = replace(self, score=torch.zeros_like(self.score))
        fsas = [graphs.to_k2(unscored.graph(b)) for b in range(len(self.ranges))]
        vector = k2.create_fsa_vec(fsas).to(self.score.device)
        vector.scores = self.score.float()
        return vector

    @torch.no_grad()
    def _flows(self, best_only: bool) -> tuple[Tensor, Tensor]:
        """Runs the loss's recursion, in which the final arc is the last frame's blank."""
        width, is_final = self.ranges.shape[2], self.label == FINAL
        is_symbol = (self.destination // width == self.frame).long()
        cells = is_symbol, self.utterance, self.frame, self.source % width
        scores = self.score.new_full((2, *self.ranges.shape), -torch.inf)
        scores[cells] = self.score
        first = self.ranges[:, 0, 0]
        starts = (self.ranges[..., 0] - first[:, None]).clamp(min=0)
        ends = self.position[is_final] - first
        losses, *flows = kernels.kernels_for(scores.device).forward_backward(
            *scores, starts, self.frame_lengths, ends, int(ends.max()) + 1, False, best_only
        )
        return -losses, torch.stack(flows)[cells]


def pruned_ranges_to_lattice(
    ranges: Tensor,
    frame_lengths: Tensor,
    targets: Tensor,
    logits: Tensor,
    target_lengths: Tensor | None = None,
) -> Lattice:
    """Return the lattice of `ranges` (B,T,R), scored by `logits` (B,T,R,V) as they are.

    Without `target_lengths` it is k2's, which leaves the last frame's blank unscored, and runs on
    through the padding of a transcript shorter than R-1. With them each utterance ends where its
    transcript does, and its final arc scores that blank. If `logits` are log-probabilities, its
    total is then minus the pruned loss.
    """
    check_floats("logits", logits, "B,T,R,V", None, None, None, None)
    (size, frames, width, vocabulary), device = logits.shape, logits.device
    if not size:
        raise ValueError("logits must have a row or more; got none")
    check_integers("ranges", ranges, "B,T,R", size, frames, width)
    check_integers("targets", targets, "B,U", size, None)
    lengths = checked_lengths("frame_lengths", frame_lengths, size, 1, frames).to(device)
    ranges, targets, tokens = ranges.to(device).long(), targets.to(device).long(), targets.shape[1]
    t, r = torch.arange(frames, device=device)[:, None], torch.arange(width, device=device)
    inside, is_last = t < lengths[:, None, None], t == lengths[:, None, None] - 1
    starts = ranges[..., :1]
    steps = pad(starts.diff(dim=1), (0, 0, 0, 1)).masked_fill(is_last, 0)
    last_starts = starts.where(is_last, 0).sum(1, keepdim=True)
    highest = ranges if target_lengths is None else starts
    if (inside & ((ranges != starts + r) | (starts < 0) | (steps < 0) | (highest > tokens))).any():
        raise ValueError(
            f"ranges must count up by one within a frame, from 0 to at most {tokens}, "
            "and never fall from one frame to the next"
        )
    ends = last_starts + width - 1
    if target_lengths is not None:
        ends = checked_lengths("target_lengths", target_lengths, size, 0, tokens)
        ends = ends.to(device)[:, None, None]
    has_symbol = inside & (r < width - 1) & (ranges < ends)
    has_blank = inside & ~is_last & (r >= steps) & (ranges <= ends)
    has_final = is_last & (r == (ends - last_starts).clamp(0, width - 1))

    b, frame, offset, kind = torch.stack([has_symbol, has_blank | has_final], 3).nonzero().unbind(1)
    is_symbol, is_final = kind == 0, (kind == 1) & is_last[b, frame, 0]
    source, position = frame * width + offset, ranges[b, frame, offset]
    label = pad(targets, (0, 1))[b, position.clamp(max=tokens)].where(is_symbol, 0)
    if ((label < 0) | (label >= vocabulary)).any():
        raise ValueError(f"targets must lie between 0 and {vocabulary - 1}")
    destination = (source + 1).where(is_symbol, source + width - steps[b, frame, 0])
    arc_map = (b * frames * width + source) * vocabulary + label
    score = logits[b, frame, offset, label].to(score_dtype(logits.dtype))
    if target_lengths is None:
        score, arc_map = score.masked_fill(is_final, 0), arc_map.masked_fill(is_final, -1)
    else:
        is_whole = (position == ends[b, 0, 0]) & (ranges[b, 0, 0] == 0)
        score = score.masked_fill(is_final & ~is_whole, -torch.inf)
    destination = destination.where(~is_final, lengths[b] * width)
    label = label.masked_fill(is_final, FINAL)
    return Lattice(source, destination, label, score, arc_map, b, frame, position, ranges, lengths)
