"""What beam search adds to a hypothesis's score: n-gram models, and phrases to boost."""

from typing import Protocol

import numpy as np


class Scorer(Protocol):
    """A deterministic automaton over tokens, whose states are int64. It takes N of them at once."""

    start: int

    def expand(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N, V) and (N, V): the score for each next token, and the state that it leads to."""

    def final(self, states: np.ndarray) -> np.ndarray:
        """(N,): the score for ending here."""
