"""Samplers choose each batch's cuts: by the plan in training, and by length in evaluation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mctrain.data.batch import Position, Request
from mctrain.data.corpus import Corpus
from mctrain.mixing.by_length import batches_by_length
from mctrain.mixing.draws import speed_factors
from mctrain.mixing.planner import Plan, Planner


@dataclass(frozen=True)
class PlanSampler:
    """Follows the plan, for one rank."""

    corpora: Sequence[Corpus]  # one for each of the planner's pools
    planner: Planner
    rank: int = 0
    ranks: int = 1
    parses: bool = True  # if not, requests hold row numbers, and the workers parse their own cuts

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Request]:
        plans = self.planner.plans(epoch, self.ranks, first_step)
        return (self.request(plan, step) for plan in plans for step in plan.steps_from(first_step))

    def request(self, plan: Plan, step: int) -> Request:
        draws = plan.batch(step, self.rank)
        draws = draws[np.argsort(draws.corpus, kind="stable")]
        rows = {self.corpora[c].name: draws.row[draws.corpus == c] for c in np.unique(draws.corpus)}
        seed = batch_seed(self.planner.seed, plan.epoch, step, self.rank)
        names = frozenset(self.corpora[corpus].name for corpus in plan.step_corpora(step))
        request = Request(
            [],
            speed_factors(self.planner.speeds, draws.speed).tolist(),
            plan.padded_frames(step, self.rank) if self.planner.merger else None,
            Position(plan.epoch, step, plan.epoch_done(step), seed, names),
            rows,
        )
        return request.parsed({c.name: c for c in self.corpora}) if self.parses else request


def batch_seed(*place: int) -> int:
    return int(np.random.SeedSequence(place).generate_state(1, np.uint64)[0])


class EvaluationSampler:
    """Each row of each corpus once, on one rank. Empty requests give all ranks equal steps."""

    def __init__(
        self, corpora: Sequence[Corpus], max_seconds: float, rank: int = 0, ranks: int = 1
    ) -> None:
        batches = [
            (corpus, corpus.rows[positions])
            for corpus in corpora
            for positions in batches_by_length(corpus.seconds[corpus.rows], max_seconds)
        ]
        self._batches = batches[rank::ranks]
        self._idle_steps = len(batches[::ranks]) - len(self._batches)

    def __len__(self) -> int:
        return len(self._batches) + self._idle_steps

    def __iter__(self) -> Iterator[Request]:
        yield from (Request(corpus.utterances(rows)) for corpus, rows in self._batches)
        yield from [Request([])] * self._idle_steps
