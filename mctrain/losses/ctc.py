"""CTC under any topology, and LF-MMI."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mctrain.graphs import Bigram, Graph, compose, ctc_topology, total_scores
from mctrain.graphs.operations import MAX_ARCS, order_epsilons, trim
from mctrain.graphs.trellis import GraphTrellis, build_trellis
from mctrain.losses.band import upload
from mctrain.losses.gradients import reduce
from mctrain.tensor_checks import check_floats, check_integers, checked_lengths


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    topology: str | Graph = "standard",
    reduction: str = "none",
) -> Tensor:
    """Return minus the log total of the transcripts' paths, from (B,T,V) and (B,U).

    A transcript with no path has an infinite loss and no gradient. Where frames have several
    readings the loss can go below zero, unless `total_scores` of the topology is added to it.
    """
    tokens, lengths = checked_transcripts(log_probs, targets, target_lengths)
    graphs = transcript_graphs(topology, tokens, lengths)
    return reduce(-total_scores(graphs, log_probs, frame_lengths), reduction)


def with_blank_prior(log_probs: Tensor, prior: Tensor) -> Tensor:
    """Favour blank over each token by `prior` (B,T). No score rises, so a loss stays above 0."""
    scores = log_probs - prior.clamp(min=0)[..., None]
    scores[..., 0] += prior
    return scores


class Denominator:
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
    """
    check_floats("log_probs", log_probs, "B,T,V", None, None, len(denominator.bigram.unigram))
    if not 0 <= denominator_scale < np.inf:
        raise ValueError(f"denominator_scale must be 0 or more; got {denominator_scale}")
    tokens, lengths = checked_transcripts(log_probs, targets, target_lengths)
    graphs = transcript_graphs(denominator.topology, tokens, lengths)
    losses = -total_scores(graphs, log_probs, frame_lengths)
    prior = torch.from_numpy(denominator.bigram.log_probabilities(tokens, lengths))
    losses = losses - upload(prior.to(losses.dtype), losses.device)
    if denominator_scale:
        total = total_scores(denominator.trellis, log_probs, frame_lengths)
        losses = losses + denominator_scale * total.masked_fill(losses.isinf(), 0)
    return reduce(losses, reduction)


def checked_transcripts(
    log_probs: Tensor, targets: Tensor, target_lengths: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    """The checked tokens, padded with 0, and their counts: on the host, where graphs are built."""
    check_floats("log_probs", log_probs, "B,T,V", None, None, None)
    size, _, units = log_probs.shape
    if not size:
        raise ValueError("log_probs must have a row or more; got none")
    check_integers("targets", targets, "B,U", size, None)
    lengths = checked_lengths("target_lengths", target_lengths, size, 0, targets.shape[1]).numpy()
    inside = np.arange(targets.shape[1]) < lengths[:, None]
    tokens = targets.to("cpu", torch.int64).numpy() * inside
    if len(faults := np.argwhere(inside & ((tokens < 1) | (tokens >= units)))):
        b, u = faults[0]
        raise ValueError(
            f"targets[{b}, {u}] must lie between 1 and {units - 1}; got {tokens[b, u]}"
        )
    return tokens, lengths


def transcript_graphs(topology: str | Graph, tokens: np.ndarray, lengths: np.ndarray) -> Graph:
    """For each row, the paths of the topology that write its transcript."""
    if isinstance(topology, Graph):
        return compose(order_epsilons(topology)[0], Graph.chains(tokens, lengths))
    # A named topology treats all tokens alike, so each row needs one over its own tokens only.
    ranks, own_tokens = _renumber(tokens)
    graphs = compose(ctc_topology(topology, own_tokens.shape[1]), Graph.chains(ranks, lengths))
    units = own_tokens[graphs.owner(graphs.source), graphs.input.clip(min=0)]
    return replace(graphs, input=np.where(graphs.input < 0, graphs.input, units))


def _renumber(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number each row's distinct tokens from 1. Returns those numbers, and a table to undo it."""
    rows = np.arange(len(tokens))[:, None]
    keys = rows << 32 | np.pad(tokens, ((0, 0), (1, 0)))
    ranks = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
    ranks = ranks[:, 1:] - ranks[:, :1]
    # Sizes are powers of two, so that the few topologies needed stay cached.
    own_tokens = np.zeros((len(tokens), 1 << int(ranks.max(initial=0)).bit_length()), np.int64)
    own_tokens[rows, ranks] = tokens
    return ranks, own_tokens
