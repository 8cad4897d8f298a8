"""Best paths over a graph."""

import numba
import numpy as np
import torch
from torch import Tensor

from mctrain.kernels.cpu.launch import kernel
from mctrain.kernels.trellis import Trellis


def graph_viterbi(trellis: Trellis, scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    size, frames, _ = scores.shape
    totals = torch.empty(size, dtype=torch.float64)
    choices = torch.zeros(size, frames + 1, trellis.width, dtype=torch.int32)
    _viterbi(trellis.levels, trellis.unit, *trellis.incoming, scores, lengths, totals, choices)
    return totals, choices


@kernel
def _viterbi(
    levels: np.ndarray,
    unit: np.ndarray,
    first: np.ndarray,
    neighbour: np.ndarray,
    weight: np.ndarray,
    scores: np.ndarray,
    lengths: np.ndarray,
    totals: np.ndarray,
    choices: np.ndarray,
) -> None:
    for row in numba.prange(len(scores)):
        bounds = levels[np.int64(row) % len(levels)]
        values, fresh = np.empty((2, bounds[-1] - bounds[0]))
        values.fill(-np.inf)
        for t in range(lengths[row] + 1):
            for level in range(len(bounds) - 1):
                for node in range(bounds[level], bounds[level + 1]):
                    best, chosen = -np.inf, 0
                    for edge in range(first[node], first[node + 1]):
                        candidate = values[np.uint32(neighbour[edge])] + weight[edge]
                        if candidate > best or np.isnan(candidate):
                            best, chosen = candidate, edge
                    if level == 0 and t:
                        best += scores[row, t - 1, unit[node]]
                    fresh[node - bounds[0]], choices[row, t, node - bounds[0]] = best, chosen
                for n in range(bounds[level] - bounds[0], bounds[level + 1] - bounds[0]):
                    values[n] = fresh[n]
                values[0] = -np.inf if t else 0
        totals[row] = values[-1]


def graph_trace(trellis: Trellis, choices: Tensor, lengths: Tensor, has_path: Tensor) -> Tensor:
    # A path meets each level at most once a frame.
    edges = torch.full((len(lengths), choices.shape[1] * trellis.levels.shape[1]), -1)
    _trace(trellis.levels, trellis.incoming.neighbour, choices, lengths, has_path, edges)
    return edges


@kernel
def _trace(
    levels: np.ndarray,
    neighbour: np.ndarray,
    choices: np.ndarray,
    lengths: np.ndarray,
    has_path: np.ndarray,
    edges: np.ndarray,
) -> None:
    for row in numba.prange(len(lengths)):
        bounds = levels[np.int64(row) % len(levels)]
        frame, place = lengths[row], edges.shape[1]
        node = (bounds[-1] - bounds[0] - 1) * has_path[row]
        while node:
            place -= 1
            edges[row, place] = choices[row, frame, node]
            frame = frame - (node < bounds[1] - bounds[0])
            node = neighbour[edges[row, place]]
