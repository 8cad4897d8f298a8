"""CTC topologies: graphs from a unit for each frame to tokens.

N counts the units, of which 0 is blank, and k is any other. Arcs are (source, destination, input,
output, score). Where `a a` has two readings, the arcs that merge them are listed first.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from mctrain.graphs.graph import EPSILON, Graph
from mctrain.graphs.operations import MAX_ARCS, GraphTooLarge


def _standard(k: np.ndarray) -> Graph:
    """A state for the last unit. A unit that differs from it is a token."""
    i, j = np.arange(len(k) + 1, dtype=np.int32)[:, None], np.append(np.int32(0), k)
    return Graph.from_groups(np.zeros(len(j)), (i, j, j, j * (i != j), 0.0))


def _standard_selfless(k: np.ndarray) -> Graph:
    graph = _standard(k)
    return graph.with_arcs((graph.source != graph.destination) | (graph.source == 0))


def _modified(k: np.ndarray) -> Graph:
    arcs = (0, 0, 0, 0, 0), (k, k, k, 0, 0), (k, 0, k, 0, 0), (0, k, k, k, 0), (0, 0, k, k, 0)
    return Graph.from_groups(_ending_at_start(len(k) + 1), *arcs)


def _eesen(k: np.ndarray) -> Graph:
    held = k + 2  # states 1 and 2 hold the blanks before and after a token
    return Graph.from_groups(
        _ending_at_start(len(k) + 3),
        (0, 1, EPSILON, 0, 0),
        (1, 1, 0, 0, 0),
        (held, held, k, 0, 0),
        (1, held, k, k, 0),
        (held, 2, EPSILON, 0, 0),
        (2, 2, 0, 0, 0),
        (2, 0, EPSILON, 0, 0),
    )


def _compact(k: np.ndarray) -> Graph:
    arcs = (0, 0, 0, 0, 0), (k, k, k, 0, 0), (0, k, k, k, 0), (k, 0, EPSILON, 0, 0)
    return Graph.from_groups(_ending_at_start(len(k) + 1), *arcs)


def _minimal(k: np.ndarray) -> Graph:
    return Graph.from_groups(np.zeros(1), (0, 0, 0, 0, 0), (0, 0, k, k, 0))


def _ending_at_start(states: int) -> np.ndarray:
    return np.where(np.arange(states) == 0, 0, -np.inf)


TOPOLOGIES: dict[str, Callable[[np.ndarray], Graph]] = {
    "standard": _standard,
    "modified": _modified,
    "eesen": _eesen,
    "compact": _compact,
    "minimal": _minimal,
    "standard_selfless": _standard_selfless,
}


def ctc_topology(name: str, units: int, max_arcs: int = MAX_ARCS) -> Graph:
    """The topology of this name over `units` units, blank included."""
    if name not in TOPOLOGIES:
        raise ValueError(f"topology must be one of {', '.join(TOPOLOGIES)}; got {name!r}")
    if units < 1:
        raise ValueError(f"units must be 1 or more; got {units}")
    if name.startswith("standard") and units**2 > max_arcs:
        raise GraphTooLarge(f"the {name} topology alone has about {units**2:,} arcs")
    return _build(name, units)


@lru_cache(maxsize=16)
def _build(name: str, units: int) -> Graph:
    return TOPOLOGIES[name](np.arange(1, units, dtype=np.int32))
