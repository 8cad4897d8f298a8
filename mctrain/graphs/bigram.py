"""A token bigram that keeps the common pairs and backs off to a unigram for the rest."""

import io
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from mctrain.graphs.graph import EPSILON, Graph

_DISCOUNT = 0.75


@dataclass(frozen=True, eq=False)
class Bigram:
    """p(token | history) = direct(history, token) + back_off(history) * unigram(token).

    Blank is never a token, so 0 stands for the start as a history, and for the end as a token.
    """

    pairs: np.ndarray  # the kept ones, as history * V + token, in order
    direct: np.ndarray
    back_off: np.ndarray  # (V,)
    unigram: np.ndarray  # (V,)

    @classmethod
    def estimate(cls, texts: Iterable[Iterable[int]], vocabulary: int, min_count: int) -> Self:
        """Absolute discounting over an add-one unigram, so that no transcript is impossible."""
        seen: Counter[tuple[int, int]] = Counter()
        for text in texts:
            tokens = list(map(int, text))
            if tokens and not 0 < min(tokens) <= max(tokens) < vocabulary:
                raise ValueError(f"texts must hold ids from 1 to {vocabulary - 1}; got {tokens}")
            seen.update(pairwise((0, *tokens, 0)))
        rows = sorted((*pair, count) for pair, count in seen.items())
        history, token, count = np.array(rows, np.int64).reshape(-1, 3).T
        kept = count >= min_count
        direct = ((count - _DISCOUNT) / np.bincount(history, count, vocabulary)[history])[kept]
        unigram = 1 + np.bincount(token, count, vocabulary)
        back_off = 1 - np.bincount(history[kept], direct, vocabulary)
        return cls((history * vocabulary + token)[kept], direct, back_off, unigram / unigram.sum())

    def log_probabilities(self, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """(B,): of each row of the padded (B,U) `tokens`, with its end."""
        inside = np.arange(tokens.shape[1]) < lengths[:, None]
        framed = np.pad(tokens * inside, ((0, 0), (1, 1)))
        history, token = framed[:, :-1], framed[:, 1:]
        steps = np.log(self._direct(history, token) + self.back_off[history] * self.unigram[token])
        return steps.sum(axis=1, where=np.arange(steps.shape[1]) <= lengths[:, None])

    def graph(self) -> Graph:
        """A state for each history, and one that epsilon arcs back off to: O(V + pairs) arcs."""
        size = len(self.unigram)
        states = np.arange(size)
        history, token = np.divmod(self.pairs, size)
        history, token, direct = history[token > 0], token[token > 0], self.direct[token > 0]
        ending = self._direct(states, 0) + self.back_off * self.unigram[0]
        return Graph.from_groups(
            np.append(np.log(ending), -np.inf),
            (history, token, token, token, np.log(direct)),
            (states, size, EPSILON, 0, np.log(self.back_off)),
            (size, states[1:], states[1:], states[1:], np.log(self.unigram[1:])),
        )

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        for values in vars(self).values():
            np.save(file, values)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        file = io.BytesIO(content)
        return cls(*(np.load(file) for _ in cls.__dataclass_fields__))

    def _direct(self, history: np.ndarray, token: np.ndarray | int) -> np.ndarray:
        if not len(self.pairs):
            return np.zeros(history.shape)
        wanted = history * len(self.unigram) + token
        place = np.searchsorted(self.pairs, wanted).clip(max=len(self.pairs) - 1)
        return self.direct[place] * (self.pairs[place] == wanted)
