"""Random transducer problems, and their losses by enumerating every path."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import combinations, combinations_with_replacement

import torch
from torch import Tensor, nn

from mctrain import losses

VARIANTS = ["regular", "modified", "constrained"]


@dataclass(frozen=True)
class Problem:
    encoder_out: Tensor
    predictor_out: Tensor
    targets: Tensor
    frame_lengths: Tensor
    target_lengths: Tensor
    layers: nn.ModuleDict = field(repr=False)

    @classmethod
    def draw(cls, shapes, device="cpu", dtype=torch.float64, hidden=4, vocabulary=6):
        """Return a problem with one utterance for each (T, U) of `shapes`."""
        frames, tokens = torch.tensor(shapes).T
        names = "simple_encoder", "simple_predictor", "joiner"
        return cls(
            torch.randn(len(shapes), max(frames), hidden),
            torch.randn(len(shapes), max(tokens) + 1, hidden),
            torch.randint(1, vocabulary, (len(shapes), max(tokens))),
            frames,
            tokens,
            nn.ModuleDict({name: nn.Linear(hidden, vocabulary) for name in names}),
        ).to(device, dtype)

    def to(self, device, dtype):
        return replace(
            self,
            encoder_out=leaf(self.encoder_out.to(device, dtype)),
            predictor_out=leaf(self.predictor_out.to(device, dtype)),
            targets=self.targets.to(device),
            layers=deepcopy(self.layers).to(device, dtype),
        )

    @property
    def transcripts(self):
        return self.targets, self.frame_lengths, self.target_lengths

    @property
    def inputs(self):
        sides = self.encoder_out, self.predictor_out
        return losses.HeadInputs(*sides, *self.transcripts, **self.layers)

    @property
    def leaves(self):
        return [self.encoder_out, self.predictor_out, *self.layers.parameters()]

    def am_and_lm(self):
        layers = self.layers
        return layers.simple_encoder(self.encoder_out), layers.simple_predictor(self.predictor_out)

    def logits(self, ranges=None):
        """Return the joiner's output at every position, or at those of `ranges`."""
        predictor = self.predictor_out[:, None]
        if ranges is not None:
            rows = torch.arange(len(ranges))[:, None, None]
            predictor = self.predictor_out[rows, ranges.clamp(max=self.targets.shape[1])]
        return self.layers.joiner(torch.tanh(self.encoder_out[:, :, None] + predictor))

    def ranges(self, width, variant="regular", lm_scale=0.0):
        inputs = *self.am_and_lm(), *self.transcripts
        _, occupancy = losses.simple_rnnt_loss(*inputs, variant=variant, lm_scale=lm_scale)
        return losses.prune_ranges(occupancy, self.frame_lengths, self.target_lengths, width)

    def fused(self, ranges, **options):
        joiner = self.layers.joiner
        inputs = self.encoder_out, self.predictor_out, joiner.weight, joiner.bias
        return losses.fused_pruned_rnnt_loss(*inputs, ranges, *self.transcripts, **options)

    def step(self, **options):
        inputs = self.encoder_out, self.predictor_out, *self.transcripts
        config = losses.PrunedLossConfig(**options)
        return losses.pruned_loss_step(*inputs, **dict(self.layers.items()), config=config)

    def smoothed_scores(self, lm_scale, am_scale):
        """Return the simple joiner's arc scores (B,T,U+1,V), straight from their definition."""
        am, lm = self.am_and_lm()
        pairs = zip(lm.softmax(2), self.target_lengths, strict=True)
        unigram = torch.stack([rows[: tokens + 1].mean(0) for rows, tokens in pairs])
        return (
            (1 - lm_scale - am_scale) * (am[:, :, None] + lm[:, None]).log_softmax(3)
            + lm_scale * lm[:, None].log_softmax(3)
            + am_scale * (am + unigram.log()[:, None])[:, :, None].log_softmax(3)
        )

    def enumerated(self, scores, ranges=None, variant="regular", delay_penalty=0.0):
        """Return the losses of arc `scores` (B,T,U+1,V), over the paths that stay in `ranges`."""
        totals = []
        for b, frames in enumerate(self.frame_lengths.tolist()):
            tokens = self.targets[b, : self.target_lengths[b]].tolist()
            band = None if ranges is None else ranges[b].tolist()
            choose = combinations_with_replacement if variant == "regular" else combinations
            paths = [scores.new_tensor(-torch.inf)]
            for times in choose(range(frames), len(tokens)):
                arcs = _path_arcs(times, tokens, frames, variant)
                if band is None or all(u in band[t] for t, u, _ in arcs):
                    bonus = delay_penalty * sum((frames - 1) / 2 - t for t in times)
                    paths.append(scores[b][tuple(zip(*arcs, strict=True))].sum() + bonus)
            totals.append(torch.stack(paths).logsumexp(0))
        return -torch.stack(totals)


def _path_arcs(times, tokens, frames, variant):
    """Return the (t, u, label) of each arc of the path that emits token u on frame times[u]."""
    arcs = [(t, u, tokens[u]) for u, t in enumerate(times)]
    with_blank = [t for t in range(frames) if variant != "modified" or t not in times]
    return arcs + [(t, sum(time <= t for time in times), 0) for t in with_blank]


def leaf(tensor):
    return tensor.detach().clone().requires_grad_()


def with_gradients(loss, leaves):
    """Return `loss` and its gradients, giving each utterance another weight."""
    weights = torch.linspace(0.7, -1.3, loss.numel(), device=loss.device).view_as(loss)
    grads = torch.autograd.grad(loss, leaves, weights, retain_graph=True, materialize_grads=True)
    return [loss.detach(), *grads]


def assert_agree(actual, expected, tolerance=1e-9):
    """Require each tensor to lie within a relative distance `tolerance` of its counterpart."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        ours, theirs = (x.detach().to("cpu", torch.float64) for x in (ours, theirs))
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


def assert_same_loss(actual, expected, leaves, tolerance=1e-9):
    assert_agree(with_gradients(actual, leaves), with_gradients(expected, leaves), tolerance)
