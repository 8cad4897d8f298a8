"""Plans an epoch, as a pure function of the pools, the settings, the seed and the epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mctrain.errors import UserError
from mctrain.mixing.batching import Batches, bucket_batches
from mctrain.mixing.config import MixConfig, Weight
from mctrain.mixing.cycles import Cycle
from mctrain.mixing.draws import Draws, draw
from mctrain.mixing.groups import Groups
from mctrain.mixing.limits import SLOT_FRAMES, Limits, packed_slots, to_frames
from mctrain.mixing.merging import Merger
from mctrain.mixing.ordering import order_steps
from mctrain.mixing.pool import Pool
from mctrain.mixing.quotas import Quotas

_MAX_EPOCH_CUTS = 200_000_000
_ORDINARY_CUTS = 20_000_000  # more, in the pools or in an epoch, are planned a section at a time
_SECTION_CUTS = 2_000_000


@dataclass(frozen=True)
class Plan:
    """One epoch for all ranks, or one section of a very long epoch. Steps count from its start."""

    epoch: int
    ranks: int
    draws: Draws  # all that the quotas gave, with any that size rules then discarded
    batches: Batches
    starts: np.ndarray  # where each batch begins in `batches.members`
    order: np.ndarray  # for each step, which run of `ranks` batches it takes
    section: int = 0
    sections: int = 1
    first_step: int = 0

    @property
    def steps(self) -> int:
        return len(self.order)

    def steps_from(self, first_step: int = 0) -> range:
        return range(max(first_step, self.first_step), self.first_step + self.steps)

    def epoch_done(self, step: int) -> float:
        """The share of the epoch that comes before `step`."""
        return (self.section + (step - self.first_step) / self.steps) / self.sections

    def batch(self, step: int, rank: int) -> Draws:
        batch = self._first_batch(step) + rank
        return self.draws[self.batches.members[self.starts[batch] : self.starts[batch + 1]]]

    def step_corpora(self, step: int) -> np.ndarray:
        """The pools that any rank draws on in this step."""
        first = self._first_batch(step)
        members = self.batches.members[self.starts[first] : self.starts[first + self.ranks]]
        return np.unique(self.draws.corpus[members])

    def padded_frames(self, step: int, rank: int) -> int:
        return int(self.batches.padded_frames[self._first_batch(step) + rank])

    def _first_batch(self, step: int) -> int:
        return int(self.order[step - self.first_step]) * self.ranks


class Planner:
    def __init__(
        self,
        pools: Sequence[Pool],
        weights: Sequence[Weight],
        config: MixConfig,
        limits: Limits,
        seed: int,
        groups: Groups | None = None,
    ) -> None:
        for pool in pools:
            if not len(pool.rows):
                reasons = ", ".join(f"{n} {reason}" for reason, n in pool.filtered.items())
                raise UserError(f"corpus {pool.name} has no cut left to train on ({reasons}).")
        self.pools, self.config, self.limits, self.seed = pools, config, limits, seed
        self.speeds = list(dict.fromkeys(speed for pool in pools for speed in pool.speeds))
        self.quotas = Quotas(pools, weights, config, groups or Groups())
        self._is_large = sum(len(pool.rows) for pool in pools) > _ORDINARY_CUTS
        self._cycles = [Cycle(pool, config.unit, seed, self._is_large) for pool in pools]
        self._spans: dict[int, list[range]] = {}
        rules = limits.config.parsed_size_rules()
        self.merger = Merger(pools, rules, limits) if rules else None

    @cached_property
    def packed_frames(self) -> int:
        """The length, in frames of 10 ms, of a packed sequence that holds any batch."""
        if self.merger:
            return self.merger.packed_frames()
        if self.config.sampler == "plan":
            return self.limits.packed_frames
        # lhotse knows nothing of gaps, and each of its samplers may pass the limit by a cut.
        blocks = (pool.columns.seconds[rows] for pool in self.pools for rows in pool.blocks())
        seconds = np.array([(block.min(), block.max()) for block in blocks])
        speeds = [1.0, *self.speeds]
        shortest, longest = to_frames(
            np.array([seconds.min() / max(speeds), seconds.max() / min(speeds)])
        )
        frames = self.limits.max_frames + len(self.pools) * longest
        return int(packed_slots(frames + SLOT_FRAMES * (frames // shortest)))

    def spans(self, epoch: int) -> list[range]:
        """For each pool, the positions in its endless cycle that the epoch takes."""
        if epoch not in self._spans:
            self._spans[epoch] = self._find_spans(epoch)
        return self._spans[epoch]

    def _find_spans(self, epoch: int) -> list[range]:
        before, after = self.quotas.passes_before(epoch), self.quotas.passes_before(epoch + 1)
        spans = [
            range(cycle.position(start), cycle.position(stop))
            for cycle, start, stop in zip(self._cycles, before, after, strict=True)
        ]
        if not 0 < (cuts := sum(span.stop - span.start for span in spans)) <= _MAX_EPOCH_CUTS:
            raise UserError(
                f"epoch {epoch} would hold {cuts:,} cuts, and must hold 1 to {_MAX_EPOCH_CUTS:,}. "
                "Change mix.until, mix.epoch_hours or the weights."
            )
        return spans

    def plan(self, epoch: int, ranks: int = 1) -> Plan:
        """The epoch, or its first section if it has several."""
        return next(self.plans(epoch, ranks))

    def plans(self, epoch: int, ranks: int = 1, first_step: int = 0) -> Iterator[Plan]:
        """The sections of an epoch, less those that end before `first_step`.

        An epoch of ordinary size is one section. Else each takes an equal part of every quota.
        """
        spans, step = self.spans(epoch), 0
        cuts = sum(map(len, spans))
        sections = -(-cuts // _SECTION_CUTS) if self._is_large or cuts > _ORDINARY_CUTS else 1
        for section in range(sections):
            rng = np.random.default_rng([self.seed, epoch, *[1 + section] * (sections > 1)])
            parts = [
                s[len(s) * section // sections : len(s) * (section + 1) // sections] for s in spans
            ]
            draws, batches = self._batched(parts, epoch, ranks, rng)
            if (end := step + len(batches.sizes) // ranks) > first_step:
                starts = np.concatenate([[0], np.cumsum(batches.sizes)])
                order = order_steps(self._step_amounts(draws, batches, ranks), rng)
                yield Plan(epoch, ranks, draws, batches, starts, order, section, sections, step)
            step = end

    def _batched(
        self, spans: list[range], epoch: int, ranks: int, rng: np.random.Generator
    ) -> tuple[Draws, Batches]:
        pairs = zip(self._cycles, spans, strict=True)
        draws = draw(self.pools, [cycle.window(span) for cycle, span in pairs], self.speeds, rng)
        batches = Batches.join(
            [
                self.merger.merge(draws, members, ranks, rng)
                if self.merger
                else bucket_batches(draws, members, self.limits, ranks)
                for members in self._step_sharers(draws)
            ]
        )
        if not len(batches.sizes):
            raise UserError(
                f"batch.size_rules={self.limits.config.size_rules} leaves epoch {epoch} with no "
                f"batch for each of {ranks} rank(s). Allow smaller sizes, or raise "
                "batch.max_seconds."
            )
        return draws, batches

    def _step_sharers(self, draws: Draws) -> list[np.ndarray]:
        """The sets of draws that may share a step."""
        if self.config.batches == "mixed":
            return [np.arange(len(draws), dtype=np.int32)]
        sets = (np.flatnonzero(draws.corpus == corpus) for corpus in range(len(self.pools)))
        return [members for members in sets if len(members)]

    def _step_amounts(self, draws: Draws, batches: Batches, ranks: int) -> np.ndarray:
        """(steps, corpora): the seconds or cuts that each step holds of each corpus."""
        step_sizes, corpora = batches.sizes.reshape(-1, ranks).sum(axis=1), len(self.pools)
        cells = np.repeat(np.arange(len(step_sizes)) * corpora, step_sizes)
        cells += draws.corpus[batches.members]
        seconds = draws.seconds[batches.members] if self.config.unit == "seconds" else None
        return np.bincount(cells, seconds, len(step_sizes) * corpora).reshape(-1, corpora)
