"""The figures of a planned epoch that a user would want to see."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mctrain.mixing.groups import Groups
from mctrain.mixing.limits import FRAMES_PER_SECOND
from mctrain.mixing.planner import Plan, Planner


@dataclass(frozen=True)
class CorpusSummary:
    hours: float  # of the usable cuts
    cuts: int
    epoch_hours: float  # of the epoch's quota
    epoch_cuts: int
    share_asked: float
    share_got: float  # in the batches, so after any discards
    passes: float
    filtered: dict[str, int]
    group: str | None  # that it is in


@dataclass(frozen=True)
class QueueSummary:
    example_size: int
    minibatches: dict[int, int]  # how many of each size
    discarded: int


@dataclass(frozen=True)
class MergeSummary:
    """What `nnet3-merge-egs` reports."""

    queues: list[QueueSummary]
    examples: int
    discarded: int
    mean_minibatch_size: float
    distinct_shapes: int


@dataclass(frozen=True)
class PlanSummary:
    epoch: int
    ranks: int
    unit: str
    corpora: dict[str, CorpusSummary]
    groups: dict[str, CorpusSummary]  # each as if its corpora were one
    steps: int
    padding: float  # the share of the batches' frames that is not audio
    max_batch_seconds: float
    packed_seconds: float  # the one length to which a GPU packs them
    packed_fill: float  # the share of that which is audio
    merging: MergeSummary | None


class _Totals:
    """Sums over the sections of an epoch."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.cuts, self.seconds, self.got = np.zeros((3, len(planner.pools)))
        self.steps = self.batches = self.frames = self.padded = self.largest = 0
        self.shapes = Counter[tuple[int, int]]()  # by example size and minibatch size
        self.discards = Counter[int]()  # by example size

    def add(self, plan: Plan) -> None:
        batches, draws, count = plan.batches, plan.draws, len(self.cuts)
        batched = np.zeros(len(draws), bool)
        batched[batches.members] = True
        by_seconds = self.planner.config.unit == "seconds"
        self.cuts += np.bincount(draws.corpus, None, count)
        self.seconds += np.bincount(draws.corpus, draws.seconds, count)
        self.got += np.bincount(
            draws.corpus, draws.seconds * batched if by_seconds else batched, count
        )
        padded = batches.sizes.astype(np.int64) * batches.padded_frames
        self.steps += plan.steps
        self.batches += len(padded)
        self.frames += int(draws.frames.sum(where=batched, dtype=np.int64))
        self.padded += int(padded.sum())
        self.largest = max(self.largest, int(padded.max()))
        if merger := self.planner.merger:
            self.shapes.update(
                zip(batches.padded_frames.tolist(), batches.sizes.tolist(), strict=True)
            )
            queues = np.searchsorted(merger.example_sizes, draws.frames[~batched])
            self.discards.update(merger.example_sizes[queues].tolist())


def summarize(planner: Planner, plans: Plan | Iterable[Plan]) -> PlanSummary:
    """The figures of a plan, or of all the sections of an epoch."""
    totals = _Totals(planner)
    for plan in [plans] if isinstance(plans, Plan) else plans:
        totals.add(plan)
    groups, asked = planner.quotas.groups, planner.quotas.shares(plan.epoch)
    got = totals.got / totals.got.sum()
    corpora = {
        pool.name: CorpusSummary(
            hours=pool.seconds / 3600,
            cuts=len(pool.rows),
            epoch_hours=float(totals.seconds[i] / 3600),
            epoch_cuts=int(totals.cuts[i]),
            share_asked=float(asked[i]),
            share_got=float(got[i]),
            passes=float(totals.cuts[i] / len(pool.rows)),
            filtered=pool.filtered,
            group=groups.of_corpus.get(pool.name),
        )
        for i, pool in enumerate(planner.pools)
    }
    return PlanSummary(
        epoch=plan.epoch,
        ranks=plan.ranks,
        unit=planner.config.unit,
        corpora=corpora,
        groups=dict(_group_summaries(groups, corpora.values())),
        steps=totals.steps,
        padding=1 - totals.frames / totals.padded,
        max_batch_seconds=totals.largest / FRAMES_PER_SECOND,
        packed_seconds=planner.packed_frames / FRAMES_PER_SECOND,
        packed_fill=totals.frames / planner.packed_frames / totals.batches,
        merging=_merging(totals) if planner.merger else None,
    )


def _group_summaries(
    groups: Groups, corpora: Collection[CorpusSummary]
) -> Iterator[tuple[str, CorpusSummary]]:
    summed = ("hours", "cuts", "epoch_hours", "epoch_cuts", "share_asked", "share_got")
    for name, settings in groups.settings.items():
        if members := [corpus for corpus in corpora if name in groups.chain(corpus.group)]:
            sums = {key: sum(getattr(member, key) for member in members) for key in summed}
            passes = sums["epoch_cuts"] / sums["cuts"]
            yield name, CorpusSummary(**sums, passes=passes, filtered={}, group=settings.group)


def _merging(totals: _Totals) -> MergeSummary:
    shapes = sorted(totals.shapes.items())
    queues = [
        QueueSummary(size, {rows: n for (s, rows), n in shapes if s == size}, totals.discards[size])
        for size in sorted({*totals.discards, *(size for size, _ in totals.shapes)})
    ]
    return MergeSummary(
        queues=queues,
        examples=int(totals.cuts.sum()),
        discarded=totals.discards.total(),
        mean_minibatch_size=sum(rows * n for (_, rows), n in shapes) / totals.batches,
        distinct_shapes=len(shapes),
    )
