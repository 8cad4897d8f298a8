"""Every path of a graph, one by one."""

import numpy as np
import torch

from mctrain.graphs import EPSILON, Graph


def paths(graph, frames):
    """(units, tokens, score) of each path that reads just this many frames."""
    columns = graph.source, graph.destination, graph.input, graph.output, graph.score
    arcs = list(zip(*(column.tolist() for column in columns), strict=True))

    def walk(state, units, tokens, score):
        if len(units) == frames and graph.final[state] > -np.inf:
            yield units, tokens, score + graph.final[state]
        for source, destination, unit, token, weight in arcs:
            read = units + (unit,) * (unit != EPSILON)
            if source == state and len(read) <= frames and (read, destination) != (units, state):
                yield from walk(destination, read, tokens + (token,) * (token > 0), score + weight)

    return list(walk(int(graph.starts[0]), (), (), 0.0))


def path_scores(listed, scores):
    """Each path's score on (T, V) frame scores, and -inf for good measure."""
    totals = [scores[range(len(units)), list(units)].sum() + score for units, _, score in listed]
    return torch.stack([*totals, scores.new_tensor(-torch.inf)])


def random_graph(seed, states=4, arcs=9, units=3):
    """Its states come in any order, and it has epsilon arcs and idle epsilon loops."""
    rng = np.random.default_rng(seed)
    source, destination = rng.integers(states, size=(2, arcs))
    height = rng.permutation(states)
    silent = (height[source] < height[destination]) & (rng.random(arcs) < 0.6)
    inputs = np.where(silent, EPSILON, rng.integers(units, size=arcs))
    final = np.where(rng.random(states) < 0.6, rng.normal(size=states), -np.inf)
    arcs = source, destination, inputs, rng.integers(units, size=arcs), rng.normal(size=arcs)
    graph = Graph.from_groups(final, arcs, (seed % states, seed % states, EPSILON, 0, 0))
    return Graph(*list(vars(graph).values())[:6], rng.integers(states, size=1))
