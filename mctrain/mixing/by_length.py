"""Batches for decoding, where order does not matter and nothing may be left out."""

from collections.abc import Iterator

import numpy as np

_MAX_PADDING = 0.2  # of a row; each batch also has a fixed cost, so some padding pays
_FREE_SECONDS = 0.3


def batches_by_length(seconds: np.ndarray, max_seconds: float) -> Iterator[np.ndarray]:
    """Positions in `seconds`, longest first. One that is over the limit gets a batch to itself."""
    order = np.argsort(-seconds, kind="stable")
    while len(order):
        longest = seconds[order[0]]
        fitting = order[: max(1, int(max_seconds / max(longest, 0.1)))]
        size = np.count_nonzero(seconds[fitting] >= (1 - _MAX_PADDING) * longest - _FREE_SECONDS)
        yield order[:size]
        order = order[size:]
