"""What each step leaves for the logs. It stays on the device until a logging step fetches it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mctrain.data.batch import Batch, Skipped
from mctrain.training.objectives import HeadLosses

Sums = dict[str, Counter[str]]  # for each corpus, of each quantity


@dataclass(frozen=True)
class BatchRecord:
    """A batch without its audio, and its rows' losses without their gradients."""

    batch: Batch
    padded_length: int
    losses: list[HeadLosses]

    @classmethod
    def of(cls, batch: Batch, losses: Sequence[HeadLosses]) -> Self:
        nothing = torch.zeros(0)
        light = replace(batch, inputs=nothing, loudness=nothing, targets=nothing, packing=None)
        lengths = light.input_lengths.clone()  # and so out of a worker's shared memory
        return cls(replace(light, input_lengths=lengths), batch.padded_length, detached(losses))


@dataclass(frozen=True)
class StepRecord:
    step: int  # counted from 1
    batches: list[BatchRecord]
    gradient_norm: Tensor


@dataclass
class StepFigures:
    """One rank's part of a step, as plain values."""

    step: int
    gradient_norm: float
    sums: Sums = field(default_factory=lambda: defaultdict(Counter))
    skipped: list[Skipped] = field(default_factory=list)
    bad_cuts: list[tuple[str, str]] = field(default_factory=list)  # if the step was not finite
    has_bad_loss: bool = False

    @property
    def is_bad(self) -> bool:
        return not np.isfinite(self.gradient_norm)


def detached(losses: Sequence[HeadLosses]) -> list[HeadLosses]:
    return [
        replace(head, terms=[replace(t, losses=t.losses.detach(), total=None) for t in head.terms])
        for head in losses
    ]


def fetch(steps: Sequence[StepRecord]) -> list[StepFigures]:
    """Bring the steps to the host, with one wait for the device."""
    tensors: list[Tensor] = []
    for step in steps:
        tensors.append(step.gradient_norm[None])
        tensors += (t.losses for b in step.batches for head in b.losses for t in head.terms)
    if not tensors:
        return []
    values = torch.cat(tensors).double().cpu().numpy()
    columns = iter(np.split(values, np.cumsum(list(map(len, tensors)))))
    return [_figures(step, columns) for step in steps]


def add_sums(total: Sums, part: Sums) -> None:
    for corpus, sums in part.items():
        total.setdefault(corpus, Counter()).update(sums)


def _figures(step: StepRecord, columns: Iterator[np.ndarray]) -> StepFigures:
    figures, broken = StepFigures(step.step, float(next(columns)[0])), set()
    for record in step.batches:
        batch = record.batch
        figures.skipped += batch.skipped
        rows = zip(batch.origins, batch.seconds, batch.input_lengths.tolist(), strict=True)
        for corpus, seconds, length in rows:
            sums = figures.sums[corpus]
            sums.update(seconds=seconds, cuts=1, input=length, padded=record.padded_length)  # type: ignore[call-overload]
        for head in record.losses:
            table = np.stack([next(columns) for _ in head.terms])
            broken |= _add_losses(figures.sums, np.array(batch.origins)[head.rows], head, table)
    if figures.is_bad:
        cuts = (cut for b in step.batches for cut in zip(b.batch.origins, b.batch.ids, strict=True))
        figures.bad_cuts = [cut for cut in cuts if not broken or cut[0] in broken]
        figures.has_bad_loss = bool(broken)
    return figures


def _add_losses(sums: Sums, origins: np.ndarray, head: HeadLosses, table: np.ndarray) -> set[str]:
    """`table` is (terms, rows). Returns the corpora with a loss of NaN, which is not added."""
    names, broken = ["loss", *(f"{term.name}_loss" for term in head.terms[1:])], set()
    for corpus in dict.fromkeys(origins.tolist()):
        losses = table[:, origins == corpus]
        if np.isnan(losses).any():
            broken.add(corpus)
            continue
        has_path = np.isfinite(losses)
        sums[corpus].update(dict(zip(names, losses.sum(1, where=has_path).tolist(), strict=True)))
        frames = int(head.frames[origins == corpus].sum())
        sums[corpus].update(frames=frames, skipped=int((~has_path).sum()))
    return broken
