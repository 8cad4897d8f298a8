"""Decodes a corpus, on one rank or on several, and scores it."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor

from mctrain.data.corpus import Corpus
from mctrain.decoding.search import Search
from mctrain.errors import UserError
from mctrain.evaluation.delay import emission_delay
from mctrain.evaluation.scoring import Score
from mctrain.evaluation.scoring_rules import ScoringRules
from mctrain.evaluation.statistics import Interval, wer_interval
from mctrain.inference.reading import utterance_blocks
from mctrain.inference.transcription import Transcriber
from mctrain.models.recognizer import Recognizer
from mctrain.terminal import say, with_progress
from mctrain.text.rules import TextRules
from mctrain.text.units import is_unspaced

_FAULTS_SHOWN = 10


@dataclass(frozen=True)
class Decoded:
    id: str
    row: int | None  # in its corpus. None if the reader left it out
    reference: str  # as its source has it
    hypothesis: str = ""
    score: Score = field(default_factory=Score)
    speaker: str | None = None
    alternatives: tuple[str, ...] = ()
    fault: str | None = None  # why it could not be decoded


@dataclass(frozen=True)
class Share:
    """What one rank decoded of a corpus, not yet scored. It can be pickled."""

    utterances: list[Decoded]
    work_seconds: float


@dataclass(frozen=True)
class Evaluation:
    """One head on one corpus."""

    head: str
    head_rules: TextRules
    rules: ScoringRules
    utterances: Sequence[Decoded]
    real_time_factor: float  # with reading the audio
    details: dict[str, Any]  # for the results: the data, the search, and further figures

    @cached_property
    def score(self) -> Score:
        return sum((utterance.score for utterance in self.utterances), Score())

    @property
    def unreadable(self) -> int:
        """The utterances that were scored as deleted, since they could not be decoded."""
        return sum(utterance.fault is not None for utterance in self.utterances)

    def scored(self, text: str) -> list[str]:
        """The units that are scored of `text`, a reference or a hypothesis."""
        return self.rules.units(text)

    def report(self) -> dict[str, Any]:
        """Its entry in `results.json`."""
        return dict(self._report)

    @cached_property
    def _report(self) -> dict[str, Any]:
        is_mixed = any(is_unspaced(utterance.reference) for utterance in self.utterances)
        report: dict[str, Any] = self.score.report() | {
            "wer_interval": wer_interval(error_counts([u.score for u in self.utterances])),
            "speaker_interval": self._speaker_interval(),
            "unreadable": self.unreadable,
            "real_time_factor": self.real_time_factor,
            "head": self.head,
            "scoring": self.rules.report() | {"unit": "mixed" if is_mixed else "word"},
        }
        if self.head_rules.case == "keep" or self.head_rules.punctuation == "keep":
            texts = ((u.reference, u.hypothesis) for u in self.utterances)
            scores = (self.rules.score_as_written(*pair, self.head_rules) for pair in texts)
            kept = {"case": self.head_rules.case, "punctuation": self.head_rules.punctuation}
            report["as_written"] = {**sum(scores, Score()).report(), **kept}
        return report | self.details

    def _speaker_interval(self) -> Interval | None:
        speakers: dict[str | int, Score] = defaultdict(Score)
        for number, utterance in enumerate(self.utterances):
            speakers[utterance.speaker or number] += utterance.score
        is_grouped = len(speakers) < len(self.utterances)
        return wer_interval(error_counts(list(speakers.values()))) if is_grouped else None


def error_counts(scores: Sequence[Score]) -> np.ndarray:
    """(N, 2): the errors and words of each of `scores`."""
    return np.array([(score.errors, score.words) for score in scores])


def evaluate(model: Recognizer, corpus: Corpus, search: Search) -> Evaluation:
    """Decode all of `corpus` with `search`, which is of a head of `model`, and score it."""
    return join_shares(model, corpus, search, [decode_share(model, corpus, search)])


def decode_share(
    model: Recognizer, corpus: Corpus, search: Search, rank: int = 0, ranks: int = 1
) -> Share:
    """Decode the part of `corpus` that falls to `rank`. All `ranks` get about as much audio."""
    started, utterances = time.perf_counter(), []
    rows = corpus.rows[np.argsort(-corpus.seconds[corpus.rows], kind="stable")][rank::ranks]
    transcriber = Transcriber(model.eval(), search, with_times=False)

    def inputs() -> Iterator[Iterable[Tensor]]:
        for row, utterance in zip(rows.tolist(), corpus.each(rows), strict=True):
            speaker = utterance.cut.supervisions[0].speaker
            utterances.append(Decoded(utterance.cut.id, row, utterance.text, speaker=speaker))
            yield transcriber.gated(partial(utterance_blocks, utterance, model.frontend))

    results = transcriber.inputs(inputs())
    shown = with_progress(results, corpus.name, len(rows)) if rank == 0 else results
    for n, result in enumerate(shown):
        if isinstance(result, UserError):
            utterances[n] = replace(utterances[n], fault=str(result))
        else:
            others = tuple(other.text for other in result.alternatives)
            utterances[n] = replace(utterances[n], hypothesis=result.text, alternatives=others)
    return Share(utterances, time.perf_counter() - started)


def join_shares(
    model: Recognizer, corpus: Corpus, search: Search, shares: Sequence[Share]
) -> Evaluation:
    """Score the `shares` that all ranks got from `decode_share` with the same arguments.

    A test set never shrinks: an utterance whose audio cannot be read, or that its reader left out,
    has all its words deleted.
    """
    rules = ScoringRules.of(corpus, search.head.rules)
    utterances = [u for share in shares for u in share.utterances]
    utterances += (
        Decoded(u.id, None, u.text, fault=f"{u.id}: {u.reason}") for u in corpus.left_out()
    )
    utterances.sort(key=lambda u: (u.id, -1 if u.row is None else u.row))
    utterances = [replace(u, score=rules.score(u.reference, u.hypothesis)) for u in utterances]
    if faults := [utterance.fault for utterance in utterances if utterance.fault]:
        say(f"{corpus.name}: {len(faults):,} unreadable, and scored as if nothing was said:")
        say("\n".join(f"  {fault}" for fault in faults[:_FAULTS_SHOWN]))
    audio_seconds = float(corpus.seconds[corpus.rows].sum())
    factor = sum(share.work_seconds for share in shares) / max(audio_seconds, 1e-9)
    details = _data_report(corpus, audio_seconds) | {"search": _search_report(search)}
    chunking = search.config.chunking(model.encoder)
    if delay := chunking and emission_delay(model, search, corpus, chunking):
        details["delay_ms"] = delay
    return Evaluation(search.head.name, search.head.rules, rules, utterances, factor, details)


def _data_report(corpus: Corpus, audio_seconds: float) -> dict[str, Any]:
    where = corpus.where
    sources = where.sources if where else [index.source for index in corpus.indexes]
    deleted = Counter(item.reason for item in corpus.left_out())
    # What a reader dropped from training data was never held out.
    dropped = Counter() if where and where.hold_out else corpus.dropped
    held, sample = where.held if where else None, {}
    if held:
        counts = {"cuts": held.total, "lost": held.lost, "scored": len(corpus.rows)}
        sample = {"held_out": counts | {"doubt": held.doubt}}
    return {
        "role": "maybe trained" if held and held.doubt else where.role if where else "given",
        "data": {
            "sources": [{k: v for k, v in vars(source).items() if v} for source in sources],
            "hold_out": where and where.hold_out,
            "seconds": round(audio_seconds, 3),
            **sample,
        },
        "left_out": {"deleted": dict(deleted), "not_scored": dict(dropped - deleted)},
    }


def _search_report(search: Search) -> dict[str, Any]:
    """The settings that took effect."""
    config = search.config
    output = config.output or next(iter(search.head.outputs))
    report: dict[str, Any] = {"output": output, "beam": config.beam}
    if not getattr(search.output, "is_plain", True):
        report["beam"] = None  # its exact best path
    if config.blank_penalty:
        report["blank_penalty"] = config.blank_penalty
    if not config.detect_speech:
        report["detect_speech"] = False
    if config.lm:
        report |= {"lm": str(config.lm), "lm_weight": config.lm_weight}
        report["token_bonus"] = config.token_bonus
    if phrases := config.phrases:
        is_list = isinstance(phrases, list | tuple)
        report |= {"phrases": phrases if is_list else str(phrases), "boost": config.boost}
    if config.chunk_ms:
        report |= {"chunk_ms": config.chunk_ms, "left_context_ms": config.left_context_ms}
    return report
