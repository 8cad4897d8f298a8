"""The figures that a run logs. Losses are means over encoder frames, and all are over all ranks.

Ranks see different corpora in a step, so they cannot reduce whatever each happens to log. They
gather their sums instead, and all then log the same tags with the same values.
"""

import resource
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import torch

from mctrain.data.batch import Batch
from mctrain.decoding.hypothesis import Hypothesis
from mctrain.evaluation.scoring_rules import ScoringRules
from mctrain.mixing.quotas import Quotas
from mctrain.training.objectives import HeadLosses
from mctrain.training.records import BatchRecord, StepFigures, StepRecord, Sums, add_sums, fetch

Figures = dict[str, float]


class TrainingMetrics:
    """Sums steps from one logging step to the next, and the mix over the whole run.

    Args:
        corpora: The names of all the run's corpora.
        quotas: The shares that were asked for.
        unit: What they are shares of.
    """

    def __init__(self, corpora: Iterable[str], quotas: Quotas, unit: str) -> None:
        self._corpora, self._quotas, self._unit = list(corpora), quotas, unit
        self.asked = dict.fromkeys((pool.name for pool in quotas.pools), 0.0)
        self.got = dict(self.asked)
        self.restart(0)

    def restart(self, step: int) -> None:
        """Begin a new stretch after `step`."""
        self._sums: Sums = {corpus: Counter() for corpus in self._corpora}
        self._norms: list[float] = []
        self._first_step, self._started = step, time.monotonic()
        self.paused_seconds = 0.0  # of the stretch, spent on validation

    def add(self, ranks: Sequence[StepFigures], epoch: int) -> None:
        """One step, from each rank."""
        amounts: dict[str, float] = defaultdict(float)
        for figures in ranks:
            add_sums(self._sums, figures.sums)
            for corpus, sums in figures.sums.items():
                amounts[corpus] += sums[self._unit]
        total = sum(amounts.values())
        for pool, share in zip(
            self._quotas.pools, self._quotas.shares(epoch).tolist(), strict=True
        ):
            self.asked[pool.name] += share * total
            self.got[pool.name] += amounts[pool.name]
        if not ranks[0].is_bad:
            self._norms.append(ranks[0].gradient_norm)

    def clock(self, data_wait_seconds: float, device: torch.device) -> tuple[float, ...]:
        """This rank's seconds in all, in training and waiting for data, and its peak gigabytes."""
        seconds = time.monotonic() - self._started
        return seconds, seconds - self.paused_seconds, data_wait_seconds, _peak_bytes(device) / 1e9

    def figures(self, step: int, clocks: Sequence[tuple[float, ...]]) -> Figures:
        """Those of the stretch up to `step`, given each rank's `clock`. Times are the slowest's."""
        totals: Counter[str] = Counter()
        for sums in self._sums.values():
            totals.update(sums)
        if not totals["cuts"]:
            return {}
        seconds, training_seconds, wait_seconds, gigabytes = map(max, zip(*clocks, strict=True))
        unit = self._unit
        figures = _losses("train", self._sums)
        figures |= {f"mix/share/{c}": sums[unit] / totals[unit] for c, sums in self._sums.items()}
        figures |= {
            "mix/padding": 1 - totals["input"] / max(totals["padded"], 1),
            "train/step_seconds": seconds / max(1, step - self._first_step),
            "train/audio_seconds_per_second": totals["seconds"] / training_seconds,
            "train/data_wait_share": min(1.0, wait_seconds / training_seconds),
            "train/peak_gigabytes": gigabytes,
        }
        return figures | ({"train/grad_norm": fmean(self._norms)} if self._norms else {})

    def mix(self) -> dict[str, Any]:
        """For each corpus, its share as asked for and as got, and what was filtered out."""
        total = max(sum(self.got.values()), 1e-9)
        return {
            pool.name: {
                "asked": self.asked[pool.name] / total,
                "got": self.got[pool.name] / total,
                "filtered": pool.filtered,
            }
            for pool in self._quotas.pools
        }


class ValidationMetrics:
    """Sums one pass over the validation sets, on one rank."""

    def __init__(self, rules: dict[str, ScoringRules]) -> None:
        self._rules = rules
        self._errors: Sums = {corpus: Counter() for corpus in rules}
        self._batches: list[BatchRecord] = []

    def add(self, batch: Batch, losses: list[HeadLosses], hypotheses: list[Hypothesis]) -> None:
        """An unreadable cut counts as deleted, or a disk's failure could look like progress."""
        self._batches.append(BatchRecord.of(batch, losses))
        decoded = zip(batch.origins, batch.texts, (h.text for h in hypotheses), strict=True)
        for corpus, text, hypothesis in (
            *decoded,
            *((c.corpus, c.text, "") for c in batch.skipped),
        ):
            score = self._rules[corpus].score(text, hypothesis)
            self._errors[corpus].update(errors=score.errors, words=score.words)

    def fetch(self, device: torch.device) -> StepFigures:
        [figures] = fetch([StepRecord(0, self._batches, torch.zeros((), device=device))])
        add_sums(figures.sums, self._errors)
        return figures


def validation_figures(
    stage: str, ranks: Sequence[StepFigures], monitored: Sequence[str]
) -> Figures:
    """Each corpus's losses and WER under the tag `stage`, and the mean WER of the `monitored`."""
    sums: Sums = {}
    for figures in ranks:
        add_sums(sums, figures.sums)
    wers = {corpus: 100 * s["errors"] / s["words"] for corpus, s in sums.items() if s["words"]}
    mean = fmean([wers[corpus] for corpus in monitored if corpus in wers] or [100])
    by_corpus = {f"{stage}/wer/{corpus}": wer for corpus, wer in sorted(wers.items())}
    return _losses(stage, dict(sorted(sums.items()))) | by_corpus | {f"{stage}/wer": mean}


def validation_words(ranks: Sequence[StepFigures], monitored: Sequence[str]) -> int:
    return sum(rank.sums.get(corpus, Counter())["words"] for rank in ranks for corpus in monitored)


def _losses(stage: str, sums: Sums) -> Figures:
    """`loss` is that of a head's first output."""
    return {
        f"{stage}/{name}/{corpus}": amount / (1 if name == "skipped" else amounts["frames"])
        for corpus, amounts in sums.items()
        for name, amount in amounts.items()
        if amount and name.endswith(("loss", "skipped"))
    }


def _peak_bytes(device: torch.device) -> int:
    """A CUDA graph's memory counts as reserved, and not as allocated."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak
