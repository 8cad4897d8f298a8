"""Planners over made-up corpora."""

import numpy as np

from mctrain.mixing.config import BatchConfig, MixConfig
from mctrain.mixing.limits import Limits
from mctrain.mixing.planner import Planner
from mctrain.mixing.pool import Columns, Pool


def encoder_frames(seconds):
    return np.rint(seconds * 100).astype(np.int64) // 4


def durations(count, low, high, seed=0):
    return np.random.default_rng([seed, count]).uniform(low, high, count)


def make_planner(corpora, weights=None, speeds=(1.0,), seed=0, mix=None, **batch):
    """`corpora` are arrays of durations. They are named a, b, c... `speeds` may be by name."""
    pools = []
    for name, seconds in zip("abcdefgh", corpora, strict=False):
        its_speeds = speeds[name] if isinstance(speeds, dict) else speeds
        limits = Limits(BatchConfig(**batch), its_speeds, encoder_frames)
        tokens = 1 + (seconds * durations(len(seconds), 0, 5)).astype(np.int32)
        columns = Columns(seconds, tokens, tokens, np.ones(len(seconds), bool))
        pools.append(Pool.screen(name, columns, np.arange(len(seconds)), limits))
    return Planner(pools, weights or [None] * len(pools), MixConfig(**mix or {}), limits, seed)


def batches(plan):
    return [plan.batch(step, rank) for step in range(plan.steps) for rank in range(plan.ranks)]


def uses(planner, plan):
    """For each corpus, how often each of its rows is in a batch."""
    counts = [np.zeros(len(pool.columns.seconds), int) for pool in planner.pools]
    for batch in batches(plan):
        for corpus, row in zip(batch.corpus, batch.row, strict=True):
            counts[corpus][row] += 1
    return counts


def seconds_by_corpus(planner, plan):
    pairs = zip(uses(planner, plan), planner.pools, strict=True)
    return np.array([counts @ pool.columns.seconds for counts, pool in pairs])
