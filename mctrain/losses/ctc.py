"""CTC under any topology, and LF-MMI."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mctrain.graphs import Bigram, Graph, compose, ctc_topology, total_scores
from mctrain.graphs.operations import MAX_ARCS, order_epsilons, trim
from mctrain.graphs.scoring import total_outputs, totals_and_gradient
from mctrain.graphs.trellis import GraphTrellis, build_trellis
from mctrain.kernels.autograd import needs_gradients, scale_rows, with_backward
from mctrain.kernels.compiling import Addressable, opaque
from mctrain.kernels.precision import score_dtype
from mctrain.kernels.upload import upload
from mctrain.losses.band import Band
from mctrain.losses.reduction import reduce
from mctrain.losses.transcripts import Transcripts
from mctrain.tensor_checks import check_floats, check_integers


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    topology: str | Graph = "standard",
    reduction: str = "none",
) -> Tensor:
    """Return minus the log total of the transcripts' paths (B), from (B,T,V) and `targets` (B,U).

    `frame_lengths` and `target_lengths` (B) are each utterance's T and U. `topology` is a name in
    `mctrain.graphs.TOPOLOGIES`, or a graph. `reduction` is `none` or `sum`.
    A transcript with no path has an infinite loss and no gradient. Where frames have several
    readings the loss can go below zero, unless `total_scores` of the topology is added to it.
    """
    _check_shapes(log_probs, targets)
    labels, wanted = (targets, frame_lengths, target_lengths), needs_gradients(log_probs)
    if isinstance(topology, Graph) or topology != "standard":
        named = ("", topology.handle) if isinstance(topology, Graph) else (topology, None)
        totals, *grads = _transcript_totals(log_probs, *labels, *named, wanted)
        return reduce(-with_backward(totals, [log_probs], scale_rows, grads), reduction)
    losses, *saved = _standard_ctc(log_probs, *labels, wanted)
    vocabulary = log_probs.shape[2]

    def backward(upstream: Tensor, flows: Tensor, tokens: Tensor) -> list[Tensor]:
        grad = flows.new_zeros(*flows.shape[:2], vocabulary)
        index = tokens[:, None].expand_as(flows)
        return [grad.scatter_add_(2, index, flows * upstream[:, None, None])]

    return reduce(with_backward(losses, [log_probs], backward, saved), reduction)


def with_blank_prior(log_probs: Tensor, prior: Tensor) -> Tensor:
    """Favour blank over each token by `prior` (B,T). No score rises, so a loss stays above 0."""
    scores = log_probs - prior.clamp(min=0)[..., None]
    scores[..., 0] += prior
    return scores


class Denominator(Addressable):
    """LF-MMI's denominator: a topology composed with a token bigram. Build it once."""

    def __init__(self, topology: str | Graph, bigram: Bigram, max_arcs: int = MAX_ARCS) -> None:
        self.topology, self.bigram = topology, bigram
        if isinstance(topology, str):
            topology = ctc_topology(topology, len(bigram.unigram), max_arcs)
        self.trellis: GraphTrellis = build_trellis(
            trim(compose(topology, bigram.graph(), max_arcs))
        )


def mmi_loss(
    log_probs: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    denominator: Denominator,
    denominator_scale: float = 1.0,
    reduction: str = "none",
) -> Tensor:
    """Return -(numerator - denominator_scale * denominator), from (B,T,V) and (B,U).

    The numerator is the denominator restricted to the transcript. All its paths have the same
    bigram score, so it is the CTC total plus that score. A scale of 0 gives CTC's gradient.
    The other arguments are those of `ctc_loss`.
    """
    check_floats("log_probs", log_probs, "B,T,V", None, None, len(denominator.bigram.unigram))
    if not 0 <= denominator_scale < np.inf:
        raise ValueError(f"denominator_scale must be 0 or more; got {denominator_scale}")
    labels = targets, frame_lengths, target_lengths
    losses = ctc_loss(log_probs, *labels, denominator.topology)
    losses = losses - _bigram_scores(log_probs, *labels, denominator.handle)[0]
    if denominator_scale:
        total = total_scores(denominator.trellis, log_probs, frame_lengths)
        losses = losses + denominator_scale * total.masked_fill(losses.isinf(), 0)
    return reduce(losses, reduction)


def checked_transcripts(
    log_probs: Tensor, targets: Tensor, frame_lengths: Tensor, target_lengths: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    """The checked tokens, padded with 0, and their counts: on the host, where graphs are built."""
    _check_shapes(log_probs, targets)
    labels = targets.cpu(), frame_lengths, target_lengths
    transcripts = Transcripts.checked(log_probs, log_probs.shape[2], *labels, fewest_frames=0)
    return transcripts.targets.numpy(), transcripts.token_counts


def _check_shapes(log_probs: Tensor, targets: Tensor) -> None:
    check_floats("log_probs", log_probs, "B,T,V", None, None, None)
    if not len(log_probs):
        raise ValueError("log_probs must have a row or more; got none")
    check_integers("targets", targets, "B,U", len(log_probs), None)


def _standard_outputs(scores: Tensor, targets: Tensor, *rest: Any) -> list[Tensor]:
    (size, frames, _), positions = scores.shape, targets.shape[1] + 1
    losses = scores.new_empty(size, dtype=score_dtype(scores.dtype))
    labels = scores.new_empty(size, positions, dtype=torch.int64)
    return [losses, losses.new_empty(size, frames, positions), labels] if rest[-1] else [losses]


@opaque(_standard_outputs)
def _standard_ctc(
    scores: Tensor, targets: Tensor, frame_lengths: Tensor, target_lengths: Tensor, with_flows: bool
) -> list[Tensor]:
    """Return the losses and, if asked, their gradients by each position's label, and the labels."""
    labels = targets, frame_lengths, target_lengths
    transcripts = Transcripts.checked(scores, scores.shape[2], *labels, fewest_frames=0)
    band = Band.of(transcripts, scores.shape[1], scores.device)
    lengths = band.frame_lengths, band.target_lengths
    results = band.kernels.ctc_sums(scores, band.labels, *lengths, with_flows)
    return [*map(band.spoil, results), *([band.labels] if with_flows else [])]


@opaque(total_outputs)
def _transcript_totals(
    scores: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    name: str,
    handle: Tensor | None,
    with_gradient: bool,
) -> list[Tensor]:
    transcripts = checked_transcripts(scores, targets, frame_lengths, target_lengths)
    graphs = transcript_graphs(name if handle is None else Graph.at(handle), *transcripts)
    return totals_and_gradient(graphs, scores, frame_lengths, "log", with_gradient)


@opaque(lambda scores, *_: total_outputs(scores, False))
def _bigram_scores(
    scores: Tensor, targets: Tensor, frame_lengths: Tensor, target_lengths: Tensor, handle: Tensor
) -> list[Tensor]:
    transcripts = checked_transcripts(scores, targets, frame_lengths, target_lengths)
    priors = torch.from_numpy(Denominator.at(handle).bigram.log_probabilities(*transcripts))
    return upload(scores.device, priors.to(score_dtype(scores.dtype)))


def transcript_graphs(topology: str | Graph, tokens: np.ndarray, lengths: np.ndarray) -> Graph:
    """For each row, the paths of the topology that write its transcript."""
    if isinstance(topology, Graph):
        return compose(order_epsilons(topology)[0], Graph.chains(tokens, lengths))
    # A named topology treats all tokens alike, so each row needs one over its own tokens only.
    ranks, row_tokens = _renumber(tokens)
    graphs = compose(ctc_topology(topology, row_tokens.shape[1]), Graph.chains(ranks, lengths))
    units = row_tokens[graphs.owner(graphs.source), graphs.input.clip(min=0)]
    return replace(graphs, input=np.where(graphs.input < 0, graphs.input, units))


def _renumber(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number each row's distinct tokens from 1. Returns those numbers, and a table to undo it."""
    rows = np.arange(len(tokens))[:, None]
    keys = rows << 32 | np.pad(tokens, ((0, 0), (1, 0)))
    ranks = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
    ranks = ranks[:, 1:] - ranks[:, :1]
    # Sizes are powers of two, so that the few topologies needed stay cached.
    row_tokens = np.zeros((len(tokens), 1 << int(ranks.max(initial=0)).bit_length()), np.int64)
    row_tokens[rows, ranks] = tokens
    return ranks, row_tokens
