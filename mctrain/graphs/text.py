"""Graphs as k2 text, OpenFst text and Graphviz.

                blank    input epsilon    weights           final states
    k2          0        -2               scores            arcs labelled -1, to one last state
    OpenFst     1        0                negated scores    lines of `state [weight]`

Output 0 is epsilon in both. Only OpenFst's inputs are shifted up by one, and not its outputs.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mctrain.graphs.graph import EPSILON, Graph
from mctrain.graphs.operations import order_epsilons

MAX_STATES = 50_000_000
_K2_FINAL = -1

Arc = tuple[int, int, int, int, float]


def read_graph(text: str) -> Graph:
    """Read k2's form if an arc is labelled -1, and else OpenFst's. The first state is the start.

    In an acceptor, which has no column of outputs, each unit is its own output.
    """
    lines = [(n, line.partition("#")[0].split()) for n, line in enumerate(text.split("\n"), 1)]
    lines = [(number, fields) for number, fields in lines if fields]
    arc_lines = [fields for _, fields in lines if len(fields) > 2]
    if not lines:
        raise ValueError("the graph is empty")
    k2_finals = [fields for fields in arc_lines if fields[2] == str(_K2_FINAL)]
    if k2_finals:
        has_outputs = k2_finals[0][3:4] == [str(_K2_FINAL)]
    else:
        has_outputs = all(fields[3:] and fields[3].isdecimal() for fields in arc_lines)
    arcs: list[Arc] = []
    finals: list[tuple[int, float]] = []
    for number, fields in lines:
        try:
            _read_line(fields, bool(k2_finals), has_outputs, arcs, finals)
        except ValueError as error:
            raise ValueError(f"line {number} ({' '.join(fields)[:60]}): {error}") from error
    if not finals:
        raise ValueError("the graph has no final state")
    start = int(lines[0][1][0])
    final = np.full(1 + max([start, *dict(finals), *(max(arc[:2]) for arc in arcs)]), -np.inf)
    for state, score in finals:
        final[state] = np.logaddexp(final[state], score)
    source, destination, inputs, outputs, scores = np.array(arcs).reshape(-1, 5).T
    graph = Graph(source, destination, inputs, outputs, scores, final, np.array([start]))
    return order_epsilons(graph)[0]


def _read_line(
    fields: list[str],
    is_k2: bool,
    has_outputs: bool,
    arcs: list[Arc],
    finals: list[tuple[int, float]],
) -> None:
    labels = 1 if len(fields) < 3 else 3 + has_outputs
    if not labels <= len(fields) <= labels + 1:
        raise ValueError(f"expected {labels} whole numbers, and perhaps a weight")
    state, *rest = map(int, fields[:labels])
    score = float(fields[labels]) * (1 if is_k2 else -1) if len(fields) > labels else 0.0
    if not all(0 <= s < MAX_STATES for s in (state, *rest[:1])):
        raise ValueError(f"states are numbered from 0 to {MAX_STATES - 1:,}")
    if not score < 1e30:
        raise ValueError("the weight is not a usable number")
    if not rest:
        finals += [] if is_k2 else [(state, score)]
    elif is_k2 and rest[1] == _K2_FINAL:
        finals.append((state, score))
    else:
        unit = rest[1] if is_k2 else rest[1] - 1 if rest[1] else EPSILON
        output = rest[2] if has_outputs else max(unit, 0)
        if not (EPSILON if is_k2 else 0) <= rest[1] < 2**31 or not 0 <= output < 2**31:
            raise ValueError("a label is out of range")
        arcs.append((state, rest[0], unit, output, score))


def to_k2_text(graph: Graph) -> str:
    """As k2 requires, the start is state 0, arcs are in order of source, and the end is last."""
    number = np.arange(graph.states)
    number[[0, _start(graph)]] = number[[_start(graph), 0]]
    arcs = [(number[s], number[d], i, o, score) for s, d, i, o, score in _arcs(graph)]
    arcs += [(number[s], graph.states, _K2_FINAL, _K2_FINAL, score) for s, score in _finals(graph)]
    if not any(arc[0] == 0 for arc in arcs) or not list(_finals(graph)):
        arcs.append((0, graph.states, _K2_FINAL, _K2_FINAL, -math.inf))
    return _lines([*sorted(arcs, key=lambda arc: arc[0]), (graph.states,)])


def to_openfst_text(graph: Graph) -> str:
    rows: list[tuple[Any, ...]] = [
        (s, d, max(i + 1, 0), o, 0 - score) for s, d, i, o, score in _arcs(graph)
    ]
    rows += [(state, 0 - score) for state, score in _finals(graph)]
    if not any(row[0] == _start(graph) for row in rows) or not list(_finals(graph)):
        rows.append((_start(graph), math.inf))
    return _lines(sorted(rows, key=lambda row: row[0] != _start(graph)))


def to_k2(graph: Graph) -> Any:
    """A `k2.Fsa`, with the outputs as its `aux_labels`."""
    if (graph.input == EPSILON).any():
        raise ValueError("graph has input epsilons, which a k2.Fsa cannot hold: its 0 is blank")
    import k2

    return k2.Fsa.from_str(to_k2_text(graph), acceptor=False)


def to_dot(graph: Graph) -> str:
    """For Graphviz: `dot -Tsvg`."""

    def weighted(label: object, score: float) -> str:
        return f'label="{label}/{score:.3g}"' if score else f'label="{label}"'

    lines = ["rankdir=LR", "node [shape=circle]", *(f"{s} [style=bold]" for s in graph.starts)]
    lines += [f"{s} [shape=doublecircle {weighted(s, score)}]" for s, score in _finals(graph)]
    for source, destination, unit, output, score in _arcs(graph):
        label = f"{ {EPSILON: 'ε', 0: 'blank'}.get(unit, unit) }:{output or 'ε'}"
        lines.append(f"{source} -> {destination} [{weighted(label, score)}]")
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _start(graph: Graph) -> int:
    if len(graph.starts) > 1:
        raise ValueError(f"text holds one graph; got a batch of {len(graph.starts)}")
    return int(graph.starts[0])


def _arcs(graph: Graph) -> Iterator[Arc]:
    columns = graph.source, graph.destination, graph.input, graph.output, graph.score
    return zip(*(column.tolist() for column in columns), strict=True)


def _finals(graph: Graph) -> Iterator[tuple[int, float]]:
    return ((state, score) for state, score in enumerate(graph.final.tolist()) if score > -math.inf)


def _lines(rows: list[tuple[Any, ...]]) -> str:
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)
