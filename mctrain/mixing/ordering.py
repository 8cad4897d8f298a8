"""Orders an epoch's steps so that the shares hold in every stretch of it."""

import numpy as np

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_LOOKAHEAD = 32  # steps


def order_steps(amounts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An order for steps that are sorted by length and hold (steps, corpora) `amounts`.

    Multiples of the golden ratio put any run of neighbours evenly over the epoch. That spreads the
    lengths, the copies of a cut and, nearly, the corpora. Feedback then removes the drift that is
    left: the step that is due should straddle the exact shares, and later steps go ahead of it for
    as long as they bring it nearer to that.
    """
    order = np.argsort((rng.random() + np.arange(len(amounts)) * _GOLDEN_RATIO) % 1, kind="stable")
    totals = amounts.sum(axis=1, keepdims=True)
    drifts = amounts - totals * amounts.sum(axis=0) / totals.sum()
    tolerance = (totals.mean() / 2) ** 2
    error = np.zeros(amounts.shape[1])
    for position in range(len(order)):
        midway = error + drifts[order[position]] / 2
        if (miss := midway @ midway) > tolerance:
            waiting = order[position : position + _LOOKAHEAD]
            misses = np.square(midway + drifts[waiting]).sum(axis=1)
            misses[0] = miss
            chosen = int(np.maximum(misses, tolerance).argmin())
            waiting[0], waiting[1 : chosen + 1] = waiting[chosen], waiting[:chosen].copy()
        error += drifts[order[position]]
    return order
