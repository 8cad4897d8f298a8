"""Aligns a whole corpus, and ranks its utterances by how badly their texts fit."""

import json
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np

from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.errors import UserError
from mctrain.files import file_name, line_writer, write_lines
from mctrain.inference.alignment.aligner import Aligner, Spoken
from mctrain.inference.alignment.formats import CORPUS_FILES, write_textgrid
from mctrain.inference.alignment.result import Alignment
from mctrain.inference.read_ahead import read_ahead
from mctrain.terminal import with_progress

UNALIGNED, RANKING, KEPT = "unaligned.jsonl", "ranking.jsonl", "kept.jsonl.gz"
_SECONDS_AT_ONCE = 900
_WORST_SHOWN = 5


@dataclass(frozen=True)
class Summary:
    aligned: int
    unaligned: list[dict[str, str]]
    unspelled_words: int  # which the head cannot spell
    worst: list[dict[str, object]]  # a few
    kept: int | None


def alignment_paths(
    corpus: Corpus, folder: Path, formats: Collection[str], drop_worst: float | None
) -> Iterator[Path]:
    """All that `align_corpus` may write or delete, given the same arguments."""
    yield from (folder / UNALIGNED, folder / RANKING)
    if drop_worst is not None:
        yield folder / KEPT
    yield from (folder / name for form, (name, _) in CORPUS_FILES.items() if form in formats)
    if "textgrid" in formats:
        yield from _textgrid_paths(corpus, folder)


def align_corpus(
    aligner: Aligner,
    corpus: Corpus,
    folder: Path,
    formats: Collection[str],
    drop_worst: float | None,
) -> Summary:
    """Align `corpus` with `aligner`, and write each of `formats` in `folder`.

    `drop_worst` is a share of the aligned utterances, or from 1 up a number of them.
    """
    scores, unspelled = np.full(len(corpus.rows), np.nan), 0
    unaligned = list(_left_out(corpus))
    grids = _textgrid_paths(corpus, folder) if "textgrid" in formats else repeat(None)
    with ExitStack() as files:
        chosen = (kind for form, kind in CORPUS_FILES.items() if form in formats)
        writers = [files.enter_context(writer(folder / name)) for name, writer in chosen]
        results = with_progress(_aligned(aligner, corpus), "Aligning", len(scores))
        for number, ((utterance, result), grid) in enumerate(zip(results, grids, strict=False)):
            if isinstance(result, UserError):
                unaligned.append({"id": utterance.cut.id, "reason": str(result)})
                if grid:  # an earlier command's would pass for this one's
                    grid.unlink(missing_ok=True)
                continue
            scores[number] = -np.inf if result.score is None else result.score
            unspelled += sum(word.confidence is None for word in result.words)
            for write in writers:
                write(utterance, result)
            if grid:
                write_textgrid(grid, result, utterance.cut.duration)
    write_lines(folder / UNALIGNED, (json.dumps(line, ensure_ascii=False) for line in unaligned))
    ranking = np.argsort(scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]
    worst = _write_ranking(corpus, ranking, scores, folder / RANKING)
    if drop_worst is None:
        return Summary(len(ranking), unaligned, unspelled, worst, None)
    kept = np.sort(ranking[round(drop_worst * (len(ranking) if drop_worst < 1 else 1)) :])
    write_lines(folder / KEPT, map(Utterance.manifest_line, corpus.each(corpus.rows[kept])))
    return Summary(len(ranking), unaligned, unspelled, worst, len(kept))


def _left_out(corpus: Corpus) -> Iterator[dict[str, str]]:
    """By the source's reader, which only counts those that have no transcript."""
    named = corpus.left_out()
    yield from ({"id": item.id, "reason": item.reason} for item in named)
    for reason, count in (corpus.dropped - Counter(item.reason for item in named)).items():
        yield {"id": "", "reason": f"{count:,} left out: {reason}"}


def _write_ranking(
    corpus: Corpus, ranking: np.ndarray, scores: np.ndarray, path: Path
) -> list[dict[str, object]]:
    """Returns the first few lines."""
    worst: list[dict[str, object]] = []
    with line_writer(path) as write_line:
        for score, u in zip(scores[ranking], corpus.each(corpus.rows[ranking]), strict=True):
            line = {"id": u.cut.id, "score": score if np.isfinite(score) else None, "text": u.text}
            write_line(json.dumps(line, ensure_ascii=False))
            if len(worst) < _WORST_SHOWN:
                worst.append(line)
    return worst


def _textgrid_paths(corpus: Corpus, folder: Path) -> Iterator[Path]:
    """One for each utterance. Ids that a file system might take for one all gain their place."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    ids, places = Counter(folded(u.cut.id) for u in corpus.each(corpus.rows)), Counter[str]()
    for cut in (utterance.cut for utterance in corpus.each(corpus.rows)):
        name = file_name(cut.id)
        if ids[folded(cut.id)] > 1:
            name = file_name(f"{cut.id}@{cut.supervisions[0].recording_id}-{cut.start:.2f}")
            places[key := folded(name)] += 1
            name += f"~{places[key]}" if places[key] > 1 else ""
        yield folder / "textgrid" / f"{name}.TextGrid"


def _aligned(aligner: Aligner, corpus: Corpus) -> Iterator[tuple[Utterance, Alignment | UserError]]:
    """In the corpus's order."""

    def prepared(utterance: Utterance) -> Spoken | UserError:
        try:
            return aligner.prepare(utterance.text, utterance.cut.duration, utterance.load)
        except UserError as error:
            return error

    groups = np.cumsum(corpus.seconds[corpus.rows].clip(min=0.5)) // _SECONDS_AT_ONCE
    for rows in np.split(corpus.rows, np.flatnonzero(np.diff(groups)) + 1):
        utterances = corpus.utterances(rows)
        items = list(read_ahead(prepared, utterances, aligner.model.device))
        alignments = iter(aligner.align([item for item in items if isinstance(item, Spoken)]))
        for utterance, item in zip(utterances, items, strict=True):
            result = next(alignments) if isinstance(item, Spoken) else item
            if isinstance(result, Alignment):
                result = result.as_written(utterance.text, aligner.head.rules)
            yield utterance, result
