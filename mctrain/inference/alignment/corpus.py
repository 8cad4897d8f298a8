"""Aligns a whole corpus, and ranks its utterances by how badly their texts fit."""

import json
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.errors import UserError
from mctrain.files import line_writer, write_lines
from mctrain.inference.alignment.aligner import Aligner
from mctrain.inference.alignment.formats import FORMATS
from mctrain.inference.alignment.result import Alignment
from mctrain.terminal import with_progress

UNALIGNED, RANKING, KEPT = "unaligned.jsonl", "ranking.jsonl", "kept.jsonl.gz"
_SECONDS_AT_ONCE = 900


@dataclass(frozen=True)
class Summary:
    aligned: int
    unaligned: list[dict[str, str]]
    worst: list[dict[str, object]]  # a few
    kept: int | None


def align_corpus(
    aligner: Aligner,
    corpus: Corpus,
    folder: Path,
    formats: Collection[str],
    drop_worst: float | None,
) -> Summary:
    """`drop_worst` is a share of the aligned utterances, or from 1 up a number of them."""
    scores = np.full(len(corpus.rows), np.nan)
    # The index has only counted those that it left out.
    unaligned = [
        {"id": "", "reason": f"{count:,} left out: {why}"} for why, count in corpus.dropped.items()
    ]
    with ExitStack() as files:
        writers = [files.enter_context(FORMATS[name](folder)) for name in dict.fromkeys(formats)]
        results = with_progress(_aligned(aligner, corpus), "Aligning", len(scores))
        for number, (utterance, found) in enumerate(results):
            if isinstance(found, UserError):
                unaligned.append({"id": utterance.cut.id, "reason": str(found)})
                continue
            scores[number] = found.score
            for write in writers:
                write(utterance, found)
    write_lines(folder / UNALIGNED, (json.dumps(line, ensure_ascii=False) for line in unaligned))
    ranking = np.argsort(scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]
    worst: list[dict[str, object]] = []
    with line_writer(folder / RANKING) as write_line:
        for score, utterance in zip(
            scores[ranking], corpus.each(corpus.rows[ranking]), strict=True
        ):
            line: dict[str, object] = {
                "id": utterance.cut.id,
                "score": score,
                "text": utterance.text,
            }
            write_line(json.dumps(line, ensure_ascii=False))
            worst = [*worst, line][:5]
    if drop_worst is None:
        return Summary(len(ranking), unaligned, worst, None)
    kept = np.sort(ranking[round(drop_worst * (len(ranking) if drop_worst < 1 else 1)) :])
    write_lines(folder / KEPT, map(Utterance.manifest_line, corpus.each(corpus.rows[kept])))
    return Summary(len(ranking), unaligned, worst, len(kept))


def _aligned(aligner: Aligner, corpus: Corpus) -> Iterator[tuple[Utterance, Alignment | UserError]]:
    """In the corpus's order."""
    groups = np.cumsum(corpus.seconds[corpus.rows].clip(min=0.5)) // _SECONDS_AT_ONCE
    for rows in np.split(corpus.rows, np.flatnonzero(np.diff(groups)) + 1):
        utterances = corpus.utterances(rows)
        found: dict[int, Alignment | UserError] = {}
        ready = {}
        for n, utterance in enumerate(utterances):
            try:
                ready[n] = aligner.prepare(utterance.text, utterance.cut.duration, utterance.load)
            except UserError as error:
                found[n] = error
        found.update(zip(ready, aligner.align(list(ready.values())), strict=True))
        for n, utterance in enumerate(utterances):
            if isinstance(result := found[n], Alignment):
                result = result.as_written(utterance.text, aligner.head.rules)
            yield utterance, result
