"""The figures of a planned epoch that a user would want to see."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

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
    steps: int
    padding: float  # the share of the batches' frames that is not audio
    max_batch_seconds: float
    packed_seconds: float  # the one length to which a GPU packs them
    packed_fill: float  # the share of that which is audio
    merging: MergeSummary | None


def summarize(planner: Planner, plan: Plan) -> PlanSummary:
    batches, count = plan.batches, len(planner.pools)
    batched = np.zeros(len(plan.draws), bool)
    batched[batches.members] = True
    corpus, seconds = plan.draws.corpus, plan.draws.seconds
    epoch_cuts = np.bincount(corpus, None, count)
    epoch_seconds = np.bincount(corpus, seconds, count)
    by_seconds = planner.config.unit == "seconds"
    got = np.bincount(corpus, seconds * batched if by_seconds else batched, count)
    corpora = {
        pool.name: CorpusSummary(
            hours=pool.seconds / 3600,
            cuts=len(pool.rows),
            epoch_hours=float(epoch_seconds[i] / 3600),
            epoch_cuts=int(epoch_cuts[i]),
            share_asked=float(planner.quotas.shares(plan.epoch)[i]),
            share_got=float(got[i] / got.sum()),
            passes=float(epoch_cuts[i] / len(pool.rows)),
            filtered=pool.filtered,
        )
        for i, pool in enumerate(planner.pools)
    }
    padded = batches.sizes.astype(np.int64) * batches.padded_frames
    frames = plan.draws.frames.sum(where=batched, dtype=np.int64)
    return PlanSummary(
        epoch=plan.epoch,
        ranks=plan.ranks,
        unit=planner.config.unit,
        corpora=corpora,
        steps=plan.steps,
        padding=float(1 - frames / padded.sum()),
        max_batch_seconds=float(padded.max() / FRAMES_PER_SECOND),
        packed_seconds=planner.packed_frames / FRAMES_PER_SECOND,
        packed_fill=float(frames / planner.packed_frames / len(batches.sizes)),
        merging=_merging(planner.merger.example_sizes, plan, batched) if planner.merger else None,
    )


def _merging(example_sizes: np.ndarray, plan: Plan, batched: np.ndarray) -> MergeSummary:
    batches = plan.batches
    queue_of_discards = np.searchsorted(example_sizes, plan.draws.frames[~batched])
    discards = np.bincount(queue_of_discards, minlength=len(example_sizes))
    queues = []
    for size, discarded in zip(example_sizes.tolist(), discards.tolist(), strict=True):
        minibatches = Counter(batches.sizes[batches.padded_frames == size].tolist())
        if minibatches or discarded:
            queues.append(QueueSummary(size, dict(sorted(minibatches.items())), discarded))
    return MergeSummary(
        queues=queues,
        examples=len(plan.draws),
        discarded=int(discards.sum()),
        mean_minibatch_size=float(batches.sizes.mean()),
        distinct_shapes=sum(len(queue.minibatches) for queue in queues),
    )
