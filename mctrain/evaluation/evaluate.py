"""Decodes corpora and scores them."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.decoding.hypothesis import Hypothesis
from mctrain.decoding.search import Search
from mctrain.errors import UserError
from mctrain.evaluation.delay import emission_delay
from mctrain.evaluation.scoring import Score, scored_words
from mctrain.evaluation.statistics import wer_interval
from mctrain.inference.transcription import Transcriber
from mctrain.models.recognizer import Recognizer
from mctrain.terminal import say, with_progress

_FAULTS_SHOWN = 10


@dataclass(frozen=True)
class Decoded:
    id: str
    row: int  # in its corpus
    reference: str
    hypothesis: str
    score: Score
    alternatives: tuple[str, ...] = ()
    fault: str | None = None  # why its audio could not be read


@dataclass(frozen=True)
class Evaluation:
    """One head on one corpus."""

    head: str
    utterances: Sequence[Decoded]
    unscored_words: frozenset[str]
    real_time_factor: float  # with reading the audio
    extras: dict[str, Any]  # further figures for the report

    @cached_property
    def score(self) -> Score:
        return sum((utterance.score for utterance in self.utterances), Score())

    @property
    def counts(self) -> np.ndarray:
        """(utterances, 2): errors and words."""
        return np.array([(u.score.errors, u.score.words) for u in self.utterances])

    @cached_property
    def interval(self) -> tuple[float, float]:
        return wer_interval(self.counts)

    @property
    def unreadable(self) -> int:
        return sum(utterance.fault is not None for utterance in self.utterances)

    def scored(self, text: str) -> list[str]:
        return scored_words(text, self.unscored_words)

    def report(self) -> dict[str, Any]:
        return self.score.report() | {
            "wer_interval": list(self.interval),
            "unreadable": self.unreadable,
            "real_time_factor": self.real_time_factor,
            "head": self.head,
            **self.extras,
        }


def evaluate(model: Recognizer, corpus: Corpus, search: Search) -> Evaluation:
    """Audio that cannot be read has all its words deleted, so that a test set never shrinks."""
    for reason, count in corpus.dropped.items():
        say(f"{corpus.name}: {count:,} left out: {reason}")
    started, labels, decoded = time.perf_counter(), [], []
    rows = corpus.rows[np.argsort(-corpus.seconds[corpus.rows], kind="stable")]

    def blocks(utterance: Utterance) -> Iterator[Tensor]:
        yield utterance.load(model.frontend)

    def inputs() -> Iterator[Iterator[Tensor]]:
        for utterance in corpus.each(rows):
            labels.append((utterance.cut.id, search.head.rules(utterance.text)))
            yield blocks(utterance)

    results = Transcriber(model.eval(), search, with_times=False).inputs(inputs())
    for n, found in enumerate(with_progress(results, corpus.name, len(rows))):
        (name, reference), fault = labels[n], None
        if isinstance(found, UserError):
            found, fault = Hypothesis("", ()), str(found)
        score = Score.of(reference, found.text, corpus.unscored_words)
        others = tuple(other.text for other in found.alternatives)
        decoded.append(Decoded(name, int(rows[n]), reference, found.text, score, others, fault))
    if faults := [utterance.fault for utterance in decoded if utterance.fault]:
        say(f"{corpus.name}: {len(faults):,} unreadable, and scored as if nothing was said:")
        say("\n".join(f"  {fault}" for fault in faults[:_FAULTS_SHOWN]))
    factor = (time.perf_counter() - started) / max(float(corpus.seconds[rows].sum()), 1e-9)
    decoded.sort(key=lambda utterance: (utterance.id, utterance.row))
    chunking = search.config.chunking(model.encoder)
    delay = chunking and emission_delay(model, search, corpus, chunking)
    extras = {"delay_ms": delay} if delay else {}
    return Evaluation(search.head.name, decoded, corpus.unscored_words, factor, extras)
