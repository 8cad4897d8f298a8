"""How sure a WER is, and whether two differ.

Each function takes (N, 2) counts of errors and words, of utterances or of speakers, and is seeded.
"""

import math
from dataclasses import dataclass

import numpy as np

_RESAMPLES = 10_000
_LEVEL, _DEVIATIONS = (2.5, 97.5), 1.96
Interval = tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    difference: float  # of the WERs, in points: the first system's less the second's
    interval: Interval | None
    p_value: float


def wer_interval(counts: np.ndarray) -> Interval | None:
    """The 95% bootstrap interval of `counts` (Bisani and Ney, 2004). One row has none.

    Where all rows have one rate, as when none has an error, resampling shows no spread. Then it is
    Wilson's interval over the words.
    """
    if not (interval := _bootstrap(counts)) or interval[0] < interval[1]:
        return interval
    errors, words = counts.sum(axis=0).tolist()
    if not words or errors > words:
        return None
    middle, total = errors + _DEVIATIONS**2 / 2, words + _DEVIATIONS**2
    reach = _DEVIATIONS * math.sqrt(errors * (words - errors) / words + _DEVIATIONS**2 / 4)
    wer = 100 * errors / words
    low, high = 100 * (middle - reach) / total, 100 * (middle + reach) / total
    return min(wer, max(0, low)), max(wer, high)


def compare(first: np.ndarray, second: np.ndarray) -> Comparison:
    """A paired bootstrap interval, and a two-sided test that swaps each utterance's results.

    `first` and `second` are two systems' counts on the same utterances.
    """
    gaps = first[:, 0] - second[:, 0]
    sizes, copies = np.unique(np.abs(gaps), return_counts=True)
    kept = np.random.default_rng(0).binomial(copies, 0.5, (_RESAMPLES, len(copies)))
    as_large = np.count_nonzero(np.abs((2 * kept - copies) @ sizes) >= abs(gaps.sum()))
    return Comparison(
        float(100 * gaps.sum() / max(first[:, 1].sum(), 1)),
        _bootstrap(np.stack([gaps, first[:, 1]], axis=1)),
        float((as_large + 1) / (_RESAMPLES + 1)),
    )


def _bootstrap(counts: np.ndarray) -> Interval | None:
    if np.count_nonzero(counts[:, 1]) < 2:
        return None
    # Rows with the same counts are one outcome, so the cost does not grow with their number.
    kinds, copies = np.unique(counts, axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    draws = (
        rng.multinomial(len(counts), copies / len(counts), _RESAMPLES // 10) for _ in range(10)
    )
    errors, words = np.concatenate([draw @ kinds for draw in draws]).T
    low, high = np.percentile(100 * errors / words.clip(min=1), _LEVEL).tolist()
    return low, high
