"""A sampler for data that is read in order: a thin layer over lhotse's mux, bucketing and zip."""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
from lhotse import CutSet
from lhotse.cut import Cut, MonoCut
from lhotse.dataset import DynamicBucketingSampler, DynamicCutSampler, ZipSampler
from lhotse.dataset.sampling.base import CutSampler

from mctrain.data.audio import Utterance
from mctrain.data.batch import Position, Request
from mctrain.data.corpus import Corpus
from mctrain.data.identity import id_hash
from mctrain.data.index import Index
from mctrain.data.readers import shar
from mctrain.data.readers.cuts import has_usable_features, split_cut
from mctrain.data.readers.entry import Dropped
from mctrain.data.samplers import batch_seed
from mctrain.features.frontend import Frontend
from mctrain.mixing.planner import Planner
from mctrain.mixing.pool import Pool

_MAX_BUCKETS = 30
_BATCHES_PER_BUCKET = 4  # an epoch too short for this gets fewer buckets
_ROWS_PER_SHARD = 1000  # a manifest is read as if it had shards of this size


@dataclass(frozen=True)
class _Shard:
    read: Callable[[], Iterable[Cut]]
    size: Callable[[], int]  # so that an epoch can pass over it unread
    root: Path


@dataclass(frozen=True)
class _Window:
    """The stretch of a corpus's endless stream that an epoch takes. Each pass shuffles shards."""

    corpus: Corpus
    pool: Pool
    span: range
    seed: int
    frontend: Frontend

    def __len__(self) -> int:
        return len(self.span)

    @property
    def seconds(self) -> float:
        return self.pool.seconds * len(self) / len(self.pool.rows)

    def __iter__(self) -> Iterator[Cut]:
        """lhotse is given stand-ins, which last as long as the utterances will at their speeds."""
        first_pass, skipped = divmod(self.span.start, len(self.pool.rows))
        later = chain.from_iterable(map(self._pass, count(first_pass + 1)))
        rng = random.Random(batch_seed(self.seed, self.span.start))
        for utterance in islice(chain(self._pass(first_pass, skipped), later), len(self)):
            cut = utterance.cut
            speed = 1.0 if has_usable_features(cut, self.frontend) else rng.choice(self.pool.speeds)
            drawn = {"utterance": utterance, "speed": speed}
            yield MonoCut(cut.id, 0, cut.duration / speed, 0, custom=drawn)

    def _pass(self, number: int, skipped: int = 0) -> Iterator[Utterance]:
        rng = np.random.default_rng(batch_seed(self.seed, number))
        shards = list(self._shards(rng))
        rng.shuffle(shards)
        for shard in shards:
            if skipped and skipped >= (size := shard.size()):
                skipped -= size
                continue
            for cut in islice(shard.read(), skipped, None):
                yield Utterance(self.corpus.name, cut, shard.root)
            skipped = 0

    def _shards(self, rng: np.random.Generator) -> Iterator[_Shard]:
        first, rows = 0, self.pool.rows
        for index, root in zip(self.corpus.indexes, self.corpus.roots, strict=True):
            in_source = rows[(first <= rows) & (rows < first + len(index))] - first
            first += len(index)
            if shar.recognizes(Path(index.source.path)):
                usable = np.sort(index.id_hashes[in_source])
                for files in shar.shards(index.source):
                    read = partial(_usable_cuts, files, index, usable)
                    yield _Shard(read, partial(_count_in, files, index, in_source), root)
            else:
                # A manifest is often sorted, and an epoch may take only a part of it.
                rng.shuffle(in_source)
                for part in np.split(
                    in_source, range(_ROWS_PER_SHARD, len(in_source), _ROWS_PER_SHARD)
                ):
                    yield _Shard(partial(index.cuts, part), partial(len, part), root)


def _count_in(shard: dict[str, Path], index: Index, rows: np.ndarray) -> int:
    """How many of these rows, which are in order, it holds. Its tars are not read."""

    def shard_of(row: int) -> str:
        [cut] = index.cuts([row])
        return shar.shard_number(shar.tar_of(cut))

    number = shar.shard_number(shard["cuts"])
    return bisect_right(rows, number, key=shard_of) - bisect_left(rows, number, key=shard_of)


def _usable_cuts(shard: dict[str, Path], index: Index, usable_hashes: np.ndarray) -> Iterator[Cut]:
    for cut in chain.from_iterable(map(split_cut, shar.stream(shard))):
        if isinstance(cut, Dropped):
            continue
        key = np.uint64(id_hash(cut.id))
        if usable_hashes.searchsorted(key) < usable_hashes.searchsorted(key, side="right"):
            yield index.without_foreign_features(cut)


@dataclass(frozen=True)
class StreamSampler:
    """Takes the planner's filters and quotas, and leaves order and batching to lhotse."""

    corpora: Sequence[Corpus]  # one for each of the planner's pools
    planner: Planner
    rank: int = 0
    ranks: int = 1
    frontend: Frontend = field(default_factory=Frontend)

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Request]:
        planner = self.planner
        parts = zip(self.corpora, planner.pools, planner.spans(epoch), strict=True)
        windows = [
            _Window(corpus, pool, span, planner.seed, self.frontend)
            for corpus, pool, span in parts
            if span
        ]
        batches = (list(cuts) for cuts in self._sampler(windows, epoch))
        total, served = sum(map(len, windows)), 0
        # Each rank reads the whole stream, as lhotse's ranks do, and keeps its own batch of a step.
        for step, group in enumerate(iter(lambda: list(islice(batches, self.ranks)), [])):
            if step >= first_step:
                seed = batch_seed(planner.seed, epoch, step, self.rank)
                cuts = group[self.rank] if self.rank < len(group) else []
                names = frozenset(cut.utterance.origin for cut in chain(*group))
                position = Position(epoch, step, served / total, seed, names)
                utterances, speeds = [c.utterance for c in cuts], [c.speed for c in cuts]
                yield Request(utterances, speeds, position=position)
            served += sum(map(len, group))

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


def _batching(cuts: CutSet, windows: Sequence[_Window], budget: float, seed: int) -> CutSampler:
    batches = min(sum(window.seconds for window in windows) / budget, sum(map(len, windows)))
    buckets = min(int(batches / _BATCHES_PER_BUCKET), _MAX_BUCKETS)
    kind = (
        partial(DynamicBucketingSampler, num_buckets=buckets) if buckets > 1 else DynamicCutSampler
    )
    return kind(cuts, max_duration=budget, shuffle=True, seed=seed, world_size=1, rank=0)
