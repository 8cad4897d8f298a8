"""Which of a run's cuts the feature cache is for, and how many of them it holds."""

from collections.abc import Iterator
from dataclasses import replace

from mctrain.data.corpus import Corpus
from mctrain.data.feature_cache.fill import Filled, fill_cache
from mctrain.data.feature_cache.store import FeatureCache
from mctrain.prepare.setup import Setup
from mctrain.terminal import say

FULL = 0.99  # the share of a corpus that counts as all of it: a few cuts may be unreadable
_PROBED_CUTS = 500
_FAULTS_SHOWN = 3


def cacheable_corpora(setup: Setup, sample: int | None = None) -> Iterator[Corpus]:
    """The cuts that are trained on and the noise, less those that have stored features.

    With `sample`, each corpus gives at most so many, evenly spaced.
    """
    if (frontend := setup.spec.frontend).kind != "fbank":
        return
    parts = [
        (corpus, pool.rows, pool.columns.perturbable)
        for corpus, pool in zip(setup.corpora, setup.pools, strict=True)
    ]
    if noise := setup.dataset.noise:
        parts.append((noise.corpus, noise.corpus.rows, ~noise.corpus.rows_with_features(frontend)))
    for corpus, rows, is_audio in parts:
        spaced = rows[:: max(1, -(-len(rows) // sample))] if sample else rows
        if len(chosen := spaced[is_audio[spaced]]):
            yield replace(corpus, rows=chosen)


def open_cache(setup: Setup) -> tuple[FeatureCache | None, dict[str, float]]:
    """The cache, if the run is to use it, and about what share of each corpus it holds."""
    config, frontend = setup.config, setup.spec.frontend
    cache = FeatureCache.open(config.data.cache_dir, frontend) if config.features.cache else None
    samples = cacheable_corpora(setup, _PROBED_CUTS)
    shares = {corpus.name: cache.share_of(corpus) if cache else 0.0 for corpus in samples}
    return cache if any(shares.values()) else None, shares


def cache_features(setup: Setup, workers: int) -> Filled:
    """Fill the cache for a run, on `workers` processes, and name the cuts that cannot be read."""
    corpora = list(cacheable_corpora(setup))
    filled = fill_cache(corpora, setup.spec.frontend, setup.config.data.cache_dir, workers)
    if faults := filled.faults:
        say(f"{len(faults):,} cut(s) could not be read, and are not cached:")
        more = ["`mctrain check` lists them all."] if faults[_FAULTS_SHOWN:] else []
        say("\n".join(f"  {line}" for line in faults[:_FAULTS_SHOWN] + more))
    return filled
