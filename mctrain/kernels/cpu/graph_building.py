"""The loops that build graphs. They run on the host, whatever device scores the graphs."""

from typing import Any, NamedTuple

import numpy as np

from mctrain.kernels.cpu.launch import serial


class ArcTable(NamedTuple):
    """A graph's arcs, sorted by source and then by label."""

    first: np.ndarray  # (states + 1,): where each state's arcs begin
    arc: np.ndarray  # their numbers in the graph
    label: np.ndarray
    destination: np.ndarray


_Integer = int | np.integer


@serial
def pair_arcs(
    left: ArcTable, right: ArcTable, left_start: int, right_starts: np.ndarray, max_arcs: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Walk `left` by its outputs and `right` by its inputs together, from each start in turn.

    Labels above 0 must match. An arc of `left` with label 0, or of `right` with a label below 0,
    moves alone. Between two matches all such moves of `left` come first, so no path counts twice.

    Returns the starts; the states, as rows of (left state, right state); and the arcs, as rows of
    (source, destination, left arc or -1, right arc or -1). It gives up once past `max_arcs`.
    """
    keys = [np.int64(0)][:0]  # (left state, right state, whether right has moved alone), packed
    numbers: dict[Any, Any] = {np.int64(-1): np.int64(0)}
    arcs = [np.int32(0)][:0]
    starts = np.empty(len(right_starts), np.int64)

    def number(a: _Integer, b: _Integer, moved: int) -> int:
        key = np.int64(a) << 32 | np.int64(b) << 1 | moved
        state = numbers.setdefault(key, len(keys))
        if state == len(keys):
            keys.append(key)
        return state

    def add(source: int, destination: int, left_arc: int, right_arc: int) -> None:
        for value in (
            np.int32(source),
            np.int32(destination),
            np.int32(left_arc),
            np.int32(right_arc),
        ):
            arcs.append(value)

    state = 0
    for graph, right_start in enumerate(right_starts):
        starts[graph] = number(left_start, right_start, 0)
        while state < len(keys) and len(arcs) <= 4 * max_arcs:
            a, b, moved = keys[state] >> 32, keys[state] >> 1 & 0x7FFFFFFF, keys[state] & 1
            i, end = left.first[a], left.first[a + 1]
            while i < end and left.label[i] == 0:
                if not moved:
                    add(state, number(left.destination[i], b, 0), left.arc[i], -1)
                i += 1
            for j in range(right.first[b], right.first[b + 1]):
                label = right.label[j]
                if label < 0:
                    add(state, number(a, right.destination[j], 1), -1, right.arc[j])
                elif i < end:
                    i += np.searchsorted(left.label[i:end], label)
                    k = i
                    while k < end and left.label[k] == label:
                        target = number(left.destination[k], right.destination[j], 0)
                        add(state, target, left.arc[k], right.arc[j])
                        k += 1
            state += 1
    packed = np.array(keys)
    pairs = np.stack((packed >> 32, packed >> 1 & 0x7FFFFFFF), axis=1)
    return starts, pairs, np.array(arcs).reshape(-1, 4)


@serial
def reachable(first: np.ndarray, neighbours: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Which states the seeds lead to. State s leads to neighbours[first[s] : first[s + 1]]."""
    seen = np.zeros(len(first) - 1, np.bool_)
    seen[seeds] = True
    waiting = [np.int64(seed) for seed in seeds]
    while waiting:
        state = waiting.pop()
        for neighbour in neighbours[first[state] : first[state + 1]]:
            if not seen[neighbour]:
                seen[neighbour] = True
                waiting.append(np.int64(neighbour))
    return seen


@serial
def depths(first: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """The length of the longest path into each state, or -1 if a cycle leads there."""
    unmet = np.zeros(len(first) - 1, np.int64)
    for neighbour in neighbours:
        unmet[neighbour] += 1
    depth = np.zeros_like(unmet)
    waiting = list(np.flatnonzero(unmet == 0))
    while waiting:
        state = waiting.pop()
        for neighbour in neighbours[first[state] : first[state + 1]]:
            depth[neighbour] = max(depth[neighbour], depth[state] + 1)
            unmet[neighbour] -= 1
            if not unmet[neighbour]:
                waiting.append(np.int64(neighbour))
    return np.where(unmet == 0, depth, -1)
