"""A sampler for data that is read in order: a thin layer over lhotse's mux, bucketing and zip."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest

import numpy as np
from lhotse import CutSet
from lhotse.cut import Cut, MonoCut
from lhotse.dataset import DynamicBucketingSampler, DynamicCutSampler, ZipSampler
from lhotse.dataset.sampling.base import CutSampler

from mctrain.data.batch import Position, Request
from mctrain.data.corpus import Corpus
from mctrain.data.samplers import batch_seed
from mctrain.mixing.planner import Planner
from mctrain.mixing.pool import Pool

_MAX_BUCKETS = 30
_BATCHES_PER_BUCKET = 4  # an epoch too short for this gets fewer buckets
_ROWS_PER_SHARD = 1000  # a manifest is read as if it had shards of this size


@dataclass(frozen=True)
class _Window:
    """A stretch of a corpus's endless stream of rows."""

    pool: Pool
    rows: np.ndarray
    seed: int  # of the speeds

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def seconds(self) -> float:
        return self.pool.seconds * len(self) / len(self.pool.rows)

    def __iter__(self) -> Iterator[Cut]:
        """lhotse is given stand-ins, which last as long as the utterances will at their speeds."""
        rng, name, columns = random.Random(self.seed), self.pool.name, self.pool.columns
        for rows in np.split(self.rows, range(_ROWS_PER_SHARD, len(self), _ROWS_PER_SHARD)):
            values = rows, columns.seconds[rows], columns.perturbable[rows]
            for row, seconds, is_perturbable in zip(*(v.tolist() for v in values), strict=True):
                speed = rng.choice(self.pool.speeds) if is_perturbable else 1.0
                drawn = {"corpus": name, "row": row, "speed": speed}
                yield MonoCut(f"{name} {row}", 0, seconds / speed, 0, custom=drawn)

    def split(self, parts: int) -> list["_Window"]:
        """Stretches of equal duration, one after another."""
        ends = np.cumsum(self.pool.columns.seconds[self.rows])
        bounds = np.searchsorted(ends, ends[-1] * np.arange(1, parts) / parts, side="right")
        pieces = enumerate(np.split(self.rows, bounds))
        return [_Window(self.pool, rows, self.seed + number) for number, rows in pieces]


def _window(corpus: Corpus, pool: Pool, span: range, seed: int) -> _Window:
    """What an epoch takes. Each pass over the corpus shuffles its shards."""
    passes = range(span.start // len(pool.rows), -(-span.stop // len(pool.rows)))
    orders = [_order(corpus, pool, np.random.default_rng(batch_seed(seed, n))) for n in passes]
    rows = np.concatenate(orders)[span.start % len(pool.rows) :][: len(span)]
    return _Window(pool, rows, batch_seed(seed, span.start))


def _order(corpus: Corpus, pool: Pool, rng: np.random.Generator) -> np.ndarray:
    first, shards = 0, []
    for index in corpus.indexes:
        rows = pool.rows[(first <= pool.rows) & (pool.rows < first + len(index))]
        if index.shard_starts:
            shards += np.split(rows, np.searchsorted(rows - first, index.shard_starts[1:]))
        else:
            rng.shuffle(rows)  # a manifest is often sorted, and an epoch may take only a part of it
            shards += np.split(rows, range(_ROWS_PER_SHARD, len(rows), _ROWS_PER_SHARD))
        first += len(index)
    rng.shuffle(shards)
    return np.concatenate(shards)


@dataclass(frozen=True)
class StreamSampler:
    """Takes the planner's filters and quotas, and leaves order and batching to lhotse.

    It works from the index's columns and reads no audio, so each rank knows every rank's batches.
    """

    corpora: Sequence[Corpus]  # one for each of the planner's pools
    planner: Planner
    rank: int = 0
    ranks: int = 1
    parses: bool = True  # if not, requests hold row numbers, and the workers parse their own cuts

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Request]:
        planner, by_name = self.planner, {corpus.name: corpus for corpus in self.corpora}
        parts = zip(self.corpora, planner.pools, planner.spans(epoch), strict=True)
        windows = [
            _window(corpus, pool, span, planner.seed) for corpus, pool, span in parts if span
        ]
        total, served = sum(map(len, windows)), 0
        for step, group in enumerate(self._steps(windows, epoch)):
            if step >= first_step:
                seed = batch_seed(planner.seed, epoch, step, self.rank)
                names = frozenset(cut.corpus for cut in chain(*group))
                position = Position(epoch, step, served / total, seed, names)
                request = _request(group[self.rank], position)
                yield request.parsed(by_name) if self.parses else request
            served += sum(map(len, group))

    def _steps(self, windows: list[_Window], epoch: int) -> Iterable[Sequence[Sequence[Cut]]]:
        """For each step, every rank's batch. Of data in shards, each rank has its own shards."""
        if any(index.shard_starts for corpus in self.corpora for index in corpus.indexes):
            shares = zip(*(window.split(self.ranks) for window in windows), strict=True)
            streams = [self._batches(list(filter(len, share)), epoch) for share in shares]
        else:
            streams = [self._batches(windows, epoch)] * self.ranks  # taken in turn
        return zip_longest(*streams, fillvalue=[])

    def _batches(self, windows: Sequence[_Window], epoch: int) -> Iterator[list[Cut]]:
        yield from map(list, self._sampler(windows, epoch) if windows else ())

    def _sampler(self, windows: Sequence[_Window], epoch: int) -> CutSampler:
        seed = batch_seed(self.planner.seed, epoch) % 2**31
        streams = [CutSet(window) for window in windows]
        seconds = sum(window.seconds for window in windows)
        budget = self.planner.limits.config.max_seconds
        if self.planner.config.sampler == "zip":
            parts = zip(streams, windows, strict=True)
            return ZipSampler(
                *(_batching(s, [w], budget * w.seconds / seconds, seed) for s, w in parts)
            )
        if len(streams) > 1:
            # Weighted by their counts of cuts, the windows all run out at about the same time.
            streams = [CutSet.mux(*streams, weights=list(map(len, windows)), seed=seed)]
        return _batching(streams[0], windows, budget, seed)


def _request(cuts: Sequence[Cut], position: Position) -> Request:
    names = dict.fromkeys(cut.corpus for cut in cuts)
    by_corpus = {name: [cut for cut in cuts if cut.corpus == name] for name in names}
    rows = {name: np.array([cut.row for cut in group]) for name, group in by_corpus.items()}
    speeds = [cut.speed for cut in chain(*by_corpus.values())]
    return Request([], speeds, position=position, rows=rows)


def _batching(cuts: CutSet, windows: Sequence[_Window], budget: float, seed: int) -> CutSampler:
    batches = min(sum(window.seconds for window in windows) / budget, sum(map(len, windows)))
    buckets = min(int(batches / _BATCHES_PER_BUCKET), _MAX_BUCKETS)
    kind = (
        partial(DynamicBucketingSampler, num_buckets=buckets) if buckets > 1 else DynamicCutSampler
    )
    return kind(cuts, max_duration=budget, shuffle=True, seed=seed, world_size=1, rank=0)
