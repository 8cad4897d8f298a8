"""The graph type: a weighted transducer, with its arcs as arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mctrain.kernels.compiling import Addressable
from mctrain.kernels.cpu.graph_building import ArcTable

EPSILON = -2  # an input that takes no frame. Input 0 is blank, and output 0 is no output.


@dataclass(frozen=True, eq=False)
class Graph(Addressable):
    """Scores are log-probabilities. The states may come in any order.

    With several `starts` it is a batch of graphs, each with its own run of state numbers.
    """

    source: np.ndarray  # (arcs,)
    destination: np.ndarray
    input: np.ndarray
    output: np.ndarray
    score: np.ndarray
    final: np.ndarray  # (states,): the score for ending there, or -inf
    starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int32))

    def __post_init__(self) -> None:
        # The kernels check no index, so everything is checked here, once.
        for name in ("source", "destination", "starts"):
            self._settle(name, np.int32, 0, len(self.final) - 1)
        self._settle("input", np.int32, EPSILON, 2**31 - 1)
        self._settle("output", np.int32, 0, 2**31 - 1)
        for name in ("score", "final"):
            self._settle(name, np.float64, -np.inf, 1e30)
        columns = (self.source, self.destination, self.input, self.output, self.score)
        if len(set(map(len, columns))) > 1:
            raise ValueError(f"arcs need one of each field; got {list(map(len, columns))}")
        if (self.input == -1).any():
            raise ValueError("input cannot be -1: a graph has final scores, and no final arcs")
        if not len(self.starts) or (np.diff(self.starts) <= 0).any():
            raise ValueError(f"starts must rise; got {self.starts}")
        if len(self.starts) > 1 and (self.owner(self.source) != self.owner(self.destination)).any():
            raise ValueError("no arc may join two graphs of a batch")

    def _settle(self, name: str, dtype: type, low: float, high: float) -> None:
        values = np.asarray(getattr(self, name))
        if values.ndim != 1 or (len(values) and not low <= values.min() <= values.max() <= high):
            raise ValueError(f"{name} must be a list of values from {low} to {high}; got {values}")
        values = values.astype(dtype, order="C")  # a copy, which no caller can change afterwards
        values.flags.writeable = False
        object.__setattr__(self, name, values)

    @classmethod
    def from_groups(cls, final: np.ndarray, *groups: tuple[ArrayLike, ...]) -> Self:
        """Each group is (source, destination, input, output, score), broadcast together."""
        broadcast = (np.broadcast_arrays(*group) for group in groups)
        source, destination, inputs, outputs, score = (
            np.concatenate([part.ravel() for part in parts])
            for parts in zip(*broadcast, strict=True)
        )
        return cls(source, destination, inputs, outputs, score, final)

    @classmethod
    def chains(cls, tokens: np.ndarray, lengths: np.ndarray) -> Self:
        """A batch of graphs, each of which accepts one row of the padded (B,U) `tokens`."""
        starts = np.cumsum(lengths + 1) - lengths - 1
        rows, positions = np.nonzero(np.arange(tokens.shape[1]) < lengths[:, None])
        source, labels = starts[rows] + positions, tokens[rows, positions]
        final = np.full(len(source) + len(lengths), -np.inf)
        final[starts + lengths] = 0
        return cls(source, source + 1, labels, labels, np.zeros(len(source)), final, starts)

    @property
    def states(self) -> int:
        return len(self.final)

    @property
    def arcs(self) -> int:
        return len(self.source)

    def owner(self, states: np.ndarray) -> np.ndarray:
        """Which graph of the batch each state belongs to."""
        return np.searchsorted(self.starts[1:], states, side="right")

    def with_arcs(self, chosen: np.ndarray) -> Self:
        columns = ("source", "destination", "input", "output", "score")
        return replace(self, **{name: getattr(self, name)[chosen] for name in columns})

    @cached_property
    def is_deterministic(self) -> bool:
        """Whether a sequence of inputs has one path at most."""
        choices = self.source.astype(np.int64) << 32 | self.input
        return not (self.input == EPSILON).any() and len(np.unique(choices)) == self.arcs

    @cached_property
    def idle_loops(self) -> np.ndarray:
        """Which arcs are epsilon self-loops of score 0 with no output. Operations drop them."""
        loops = (self.input == EPSILON) & (self.source == self.destination)
        return loops & (self.output == 0) & (self.score == 0)

    @cached_property
    def by_input(self) -> ArcTable:
        return self._table(self.input)

    @cached_property
    def by_output(self) -> ArcTable:
        return self._table(self.output)

    def _table(self, labels: np.ndarray) -> ArcTable:
        order = np.lexsort((labels, self.source))
        order = order[~self.idle_loops[order]]
        first = np.searchsorted(self.source[order], np.arange(self.states + 1))
        return ArcTable(first, order, labels[order], self.destination[order])
