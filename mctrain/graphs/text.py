"""Graphs as k2 text, OpenFst text and Graphviz.

                blank    input epsilon    weights           final states
    k2          0        -2               scores            arcs labelled -1, to one last state
    OpenFst     1        0                negated scores    lines of `state [weight]`

Output 0 is epsilon in both. Only OpenFst's inputs are shifted up by one, and not its outputs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mctrain.graphs.graph import EPSILON, Graph
from mctrain.graphs.operations import order_epsilons

_K2_FINAL = -1
_SPARE_STATES = 1_000_000  # how far state numbers may run past what the lines can use

Arc = tuple[int, int, int, int, float]


def read_graph(text: str, acceptor: bool = False) -> Graph:
    """Read k2's form if an arc is labelled -1, and else OpenFst's.

    The start is state 0 in k2's, and the first line's in OpenFst's. An `acceptor` has no column of
    outputs: each unit is its own.
    """
    lines = [(n, line.partition("#")[0].split()) for n, line in enumerate(text.split("\n"), 1)]
    if not (lines := [(number, fields) for number, fields in lines if fields]):
        raise ValueError("the graph is empty")
    is_k2 = any(fields[2:3] == [str(_K2_FINAL)] for _, fields in lines)
    reader = _Reader(is_k2, acceptor, max_state=2 * len(lines) + _SPARE_STATES)
    for number, fields in lines:
        try:
            reader.read(fields)
        except ValueError as error:
            raise ValueError(f"line {number} ({' '.join(fields)[:60]}): {error}") from error
    return order_epsilons(reader.graph(start=0 if is_k2 else int(lines[0][1][0])))[0]


@dataclass
class _Reader:
    is_k2: bool
    acceptor: bool
    max_state: int
    arcs: list[Arc] = field(default_factory=list)
    finals: dict[int, float] = field(default_factory=dict)

    def read(self, fields: list[str]) -> None:
        count = 1 if len(fields) < 3 else 3 if self.acceptor else 4
        if len(fields) not in (count, count + 1):
            labels = "unit" if self.acceptor else "input output"
            raise ValueError(f"an arc is `source destination {labels}`, and perhaps a weight")
        numbers = list(map(int, fields[:count]))
        score = float(fields[count]) * (1 if self.is_k2 else -1) if fields[count:] else 0.0
        if not all(0 <= state <= self.max_state for state in numbers[:2]):
            raise ValueError(f"states must be numbered from 0 to {self.max_state:,}")
        if not score < 1e30:
            raise ValueError("the weight is not a usable number")
        if count == 1 and not self.is_k2:
            self.finals[numbers[0]] = score
        elif count > 1 and numbers[2] == _K2_FINAL:
            self.finals[numbers[0]] = np.logaddexp(self.finals.get(numbers[0], -np.inf), score)
        elif count > 1:
            self.arcs.append((numbers[0], numbers[1], *self._labels(*numbers[2:]), score))

    def _labels(self, written: int, output: int | None = None) -> tuple[int, int]:
        unit = written if self.is_k2 else written - 1 if written else EPSILON
        output = max(unit, 0) if output is None else output
        if not (EPSILON if self.is_k2 else 0) <= written < 2**31 or not 0 <= output < 2**31:
            raise ValueError("a label is out of range")
        return unit, output

    def graph(self, start: int) -> Graph:
        if not self.finals:
            raise ValueError("the graph has no final state")
        last = max([start, *self.finals, *(max(arc[:2]) for arc in self.arcs)])
        final = np.full(last + 1, -np.inf)
        final[list(self.finals)] = list(self.finals.values())
        source, destination, inputs, outputs, scores = np.array(self.arcs).reshape(-1, 5).T
        return Graph(source, destination, inputs, outputs, scores, final, np.array([start]))


def to_k2_text(graph: Graph) -> str:
    """As k2 requires, the start is state 0, arcs are in order of source, and the end is last."""
    number = np.arange(graph.states)
    number[[0, _start(graph)]] = number[[_start(graph), 0]]
    arcs = [(number[s], number[d], i, o, score) for s, d, i, o, score in _arcs(graph)]
    arcs += [(number[s], graph.states, _K2_FINAL, _K2_FINAL, score) for s, score in _finals(graph)]
    if not list(_finals(graph)):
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
