"""Totals, gradients and best paths of a graph over dense frame scores. No lattice is built."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from mctrain import kernels
from mctrain.graphs.graph import EPSILON, Graph
from mctrain.graphs.trellis import GraphTrellis, build_trellis
from mctrain.kernels.autograd import needs_gradients, scale_rows, with_backward
from mctrain.kernels.compiling import opaque
from mctrain.kernels.precision import score_dtype
from mctrain.kernels.upload import upload
from mctrain.tensor_checks import check_floats, checked_lengths


@dataclass(frozen=True)
class Path:
    """The best path for one utterance. If there is none, its score is -inf and it is empty."""

    score: float
    units: tuple[int, ...]  # one for each frame
    tokens: tuple[int, ...]  # its outputs
    token_frames: tuple[int, ...]  # how many frames it had read before each


def total_scores(
    graph: Graph | GraphTrellis, scores: Tensor, frame_lengths: Tensor, semiring: str = "log"
) -> Tensor:
    """(B,): the total over the paths that read just each row's frames of the (B,T,V) `scores`.

    `graph` is shared by the batch, or is a batch of B. The gradient by `scores` is each unit's
    occupancy, or for the `max` semiring the best path. With no path it is 0, and the total -inf.
    """
    if semiring not in ("log", "max"):
        raise ValueError(f"semiring must be log or max; got {semiring!r}")
    check_floats("scores", scores, "B,T,V", None, None, None)
    totals, *grads = _totals(scores, graph.handle, frame_lengths, semiring, needs_gradients(scores))
    return with_backward(totals, [scores], scale_rows, grads)


def occupancies(graph: Graph | GraphTrellis, scores: Tensor, frame_lengths: Tensor) -> Tensor:
    """(B,T,V): the gradient of `total_scores` of the same arguments, without autograd."""
    check_floats("scores", scores, "B,T,V", None, None, None)
    return _totals(scores, graph.handle, frame_lengths, "log", True)[1]


def best_paths(graph: Graph | GraphTrellis, scores: Tensor, frame_lengths: Tensor) -> list[Path]:
    """Return each row's best path, from the arguments of `total_scores`.

    Ties are settled from the end backwards, by one rule on every device. Among final states and
    among units the lowest wins, reading a frame wins over an epsilon arc, and otherwise the arc
    listed first.
    """
    trellis, scores, lengths = _checked(graph, scores, frame_lengths)
    totals, edges = _best_edges(trellis, scores, lengths)
    paths = []
    for total, taken in zip(totals.tolist(), edges.cpu().numpy(), strict=True):
        arcs = trellis.edge_arcs[taken[taken >= 0]]
        arcs = arcs[arcs >= 0]
        inputs, outputs = trellis.graph.input[arcs], trellis.graph.output[arcs]
        reads = inputs != EPSILON
        columns = inputs[reads], outputs[outputs > 0], (np.cumsum(reads) - reads)[outputs > 0]
        paths.append(Path(total, *(tuple(values.tolist()) for values in columns)))
    return paths


def totals_and_gradient(
    graph: Graph | GraphTrellis,
    scores: Tensor,
    frame_lengths: Tensor,
    semiring: str,
    with_gradient: bool,
) -> list[Tensor]:
    """Return `total_scores` and, if asked, their gradient, outside autograd."""
    trellis, scores, lengths = _checked(graph, scores, frame_lengths)
    if semiring == "log":
        sums = kernels.kernels_for(scores.device).graph_sums
        totals, gradient = sums(trellis.on(scores.device), scores, lengths, with_gradient)
    else:
        totals, edges = _best_edges(trellis, scores, lengths)
        gradient = _units_read(trellis, edges, scores) if with_gradient else None
    return [totals.to(scores.dtype), *([gradient] if with_gradient else [])]


def total_outputs(scores: Tensor, *rest: Any) -> list[Tensor]:
    """The shapes of `totals_and_gradient`, for an operator whose last argument is the same."""
    shapes = [scores.shape[:1], *([scores.shape] if rest[-1] else [])]
    return [scores.new_empty(shape, dtype=score_dtype(scores.dtype)) for shape in shapes]


@opaque(total_outputs)
def _totals(
    scores: Tensor, handle: Tensor, frame_lengths: Tensor, semiring: str, with_gradient: bool
) -> list[Tensor]:
    return totals_and_gradient(Graph.at(handle), scores, frame_lengths, semiring, with_gradient)


def _best_edges(trellis: GraphTrellis, scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    backend, placed = kernels.kernels_for(scores.device), trellis.on(scores.device)
    totals, choices = backend.graph_viterbi(placed, scores, lengths)
    return totals, backend.graph_trace(placed, choices, lengths, totals.isfinite())


def _units_read(trellis: GraphTrellis, edges: Tensor, scores: Tensor) -> Tensor:
    """Return (B,T,V): 1 for the unit that each path of `edges` reads on each frame."""
    # The last entry of each table is for -1, which stands for no arc and for no edge.
    inputs = np.append(trellis.graph.input, EPSILON)[np.append(trellis.edge_arcs, -1)]
    units = upload(scores.device, inputs.astype(np.int64))[0][edges]
    reads = units != EPSILON
    places = ((reads.cumsum(1) - 1) * scores.shape[2] + units) * reads
    marks = scores.new_zeros(len(scores), scores.shape[1] * scores.shape[2])
    return marks.scatter_add_(1, places, reads.to(scores.dtype)).view(scores.shape)


def _checked(
    graph: Graph | GraphTrellis, scores: Tensor, frame_lengths: Tensor
) -> tuple[GraphTrellis, Tensor, Tensor]:
    trellis = build_trellis(graph) if isinstance(graph, Graph) else graph
    check_floats("scores", scores, "B,T,V", None, None, None)
    size, frames, units = scores.shape
    lengths = checked_lengths("frame_lengths", frame_lengths, size, 0, frames)
    if len(trellis.graph.starts) not in (1, size):
        raise ValueError(f"graph must be one graph or {size}; got {len(trellis.graph.starts)}")
    if (highest := int(trellis.host.unit.max())) >= units:
        raise ValueError(f"scores has {units} units, but the graph reads unit {highest}")
    return trellis, scores.detach().to(score_dtype(scores.dtype)), upload(scores.device, lengths)[0]
