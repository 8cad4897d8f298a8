"""Totals, gradients and best paths of a graph over dense frame scores. No lattice is built."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mctrain import kernels
from mctrain.graphs.graph import EPSILON, Graph
from mctrain.graphs.trellis import GraphTrellis, build_trellis
from mctrain.kernels.precision import score_dtype
from mctrain.kernels.trellis import Trellis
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
    trellis, scores, lengths = _checked(graph, scores, frame_lengths)
    if semiring == "max":
        return _best_totals(trellis, scores, lengths)
    wanted = torch.is_grad_enabled() and scores.requires_grad
    return _LogTotals.apply(
        scores, lengths.to(scores.device, non_blocking=True), trellis.on(scores.device), wanted
    )


def occupancies(graph: Graph | GraphTrellis, scores: Tensor, frame_lengths: Tensor) -> Tensor:
    """(B,T,V): the gradient of `total_scores`, without autograd."""
    trellis, scores, lengths = _checked(graph, scores, frame_lengths)
    sums, device = kernels.kernels_for(scores.device).graph_sums, scores.device
    return sums(trellis.on(device), scores.detach(), lengths.to(device), True)[1]


def best_paths(graph: Graph | GraphTrellis, scores: Tensor, frame_lengths: Tensor) -> list[Path]:
    """Ties are settled from the end backwards, by one rule on every device.

    Among final states and among units the lowest wins, reading a frame wins over an epsilon arc,
    and otherwise the arc listed first.
    """
    trellis, scores, lengths = _checked(graph, scores, frame_lengths)
    on_device = trellis.on(scores.device)
    own, lengths = kernels.kernels_for(scores.device), lengths.to(scores.device, non_blocking=True)
    totals, choices = own.graph_viterbi(on_device, scores.detach(), lengths)
    edges = own.graph_trace(on_device, choices, lengths, totals.isfinite()).cpu().numpy()
    paths = []
    for total, taken in zip(totals.tolist(), edges, strict=True):
        arcs = trellis.edge_arcs[taken[taken >= 0]]
        arcs = arcs[arcs >= 0]
        inputs, outputs = trellis.graph.input[arcs], trellis.graph.output[arcs]
        reads = inputs != EPSILON
        found = inputs[reads], outputs[outputs > 0], (np.cumsum(reads) - reads)[outputs > 0]
        paths.append(Path(total, *(tuple(values.tolist()) for values in found)))
    return paths


class _LogTotals(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, scores: Tensor, lengths: Tensor, trellis: Trellis, wanted: bool
    ) -> Tensor:
        totals, occupancy = kernels.kernels_for(scores.device).graph_sums(
            trellis, scores, lengths, wanted
        )
        ctx.save_for_backward(occupancy)
        return totals.to(scores.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * upstream[:, None, None], None, None, None


def _best_totals(trellis: GraphTrellis, scores: Tensor, lengths: Tensor) -> Tensor:
    paths = best_paths(trellis, scores, lengths)
    units = torch.full(scores.shape[:2], -1)
    for row, path in zip(units, paths, strict=True):
        row[: len(path.units)] = torch.tensor(path.units)
    units = units.to(scores.device)
    read = scores.gather(2, units.clamp(min=0)[..., None])[..., 0].where(units >= 0, 0).sum(dim=1)
    return scores.new_tensor([path.score for path in paths]) + (read - read.detach())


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
    return trellis, scores.to(score_dtype(scores.dtype)), lengths
