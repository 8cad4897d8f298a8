"""How sure a WER is. Utterances are taken to be independent, which understates a speaker's effect.

Each function takes (utterances, 2) counts of errors and words, and is seeded.
"""

from dataclasses import dataclass

import numpy as np

_RESAMPLES = 10_000
_LEVEL = 2.5, 97.5


@dataclass(frozen=True)
class Comparison:
    difference: float  # of the WERs, in points: the first model's less the second's
    interval: tuple[float, float]
    p_value: float


def wer_interval(counts: np.ndarray) -> tuple[float, float]:
    """The 95% bootstrap interval (Bisani and Ney, 2004)."""
    # Utterances with the same counts are one outcome, so the cost does not grow with their number.
    kinds, copies = np.unique(counts, axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    draws = (
        rng.multinomial(len(counts), copies / len(counts), _RESAMPLES // 10) for _ in range(10)
    )
    errors, words = np.concatenate([draw @ kinds for draw in draws]).T
    low, high = np.percentile(100 * errors / words.clip(min=1), _LEVEL).tolist()
    return low, high


def compare(first: np.ndarray, second: np.ndarray) -> Comparison:
    """A paired bootstrap interval, and a two-sided test that swaps each utterance's results."""
    gaps = first[:, 0] - second[:, 0]
    sizes, copies = np.unique(np.abs(gaps), return_counts=True)
    kept = np.random.default_rng(0).binomial(copies, 0.5, (_RESAMPLES, len(copies)))
    as_large = np.count_nonzero(np.abs((2 * kept - copies) @ sizes) >= abs(gaps.sum()))
    return Comparison(
        float(100 * gaps.sum() / max(first[:, 1].sum(), 1)),
        wer_interval(np.stack([gaps, first[:, 1]], axis=1)),
        float((as_large + 1) / (_RESAMPLES + 1)),
    )
