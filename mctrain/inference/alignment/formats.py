"""Writes alignments as JSON Lines, CTM, Praat TextGrids and lhotse cuts."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from lhotse.cut import MixedCut
from lhotse.supervision import AlignmentItem
from praatio.textgrid import IntervalTier, Textgrid

from mctrain.data.audio import Utterance
from mctrain.files import DistinctNames, atomic_path, escaped, line_writer
from mctrain.inference.alignment.result import Alignment

Writer = Callable[[Utterance, Alignment], object]
_CTM_SYNTAX = re.compile(r"\s|^;")


@contextmanager
def _jsonl(folder: Path) -> Iterator[Writer]:
    with line_writer(folder / "alignments.jsonl") as write:
        yield lambda u, found: write(
            json.dumps({"id": u.cut.id, **found.plain()}, ensure_ascii=False)
        )


@contextmanager
def _ctm(folder: Path) -> Iterator[Writer]:
    """In the recording's time, with channels counted from 0 as in lhotse."""

    def write(utterance: Utterance, found: Alignment) -> None:
        supervision, offset = utterance.cut.supervisions[0], _offset(utterance)
        place = f"{escaped(supervision.recording_id, _CTM_SYNTAX)} {np.min(supervision.channel)}"
        for w in found.words:
            write_line(
                f"{place} {offset + w.start:.3f} {w.end - w.start:.3f} {w.word} {w.confidence:.4f}"
            )

    with line_writer(folder / "alignments.ctm") as write_line:
        yield write


@contextmanager
def _textgrid(folder: Path) -> Iterator[Writer]:
    names = DistinctNames()

    def write(utterance: Utterance, found: Alignment) -> None:
        grid = Textgrid(0, utterance.cut.duration)
        tiers = {
            "words": [(w.start, w.end, w.word) for w in found.words],
            "tokens": [(t.start, t.end, t.token) for t in found.tokens],
        }
        for name, intervals in tiers.items():
            lasting = [interval for interval in intervals if interval[0] < interval[1]]
            grid.addTier(IntervalTier(name, lasting, 0, utterance.cut.duration))
        name = f"{names(utterance.cut.id)}.TextGrid"
        with atomic_path(folder / "textgrid" / name, sync=False) as path:
            grid.save(str(path), "long_textgrid", includeBlankSpaces=True)

    yield write


@contextmanager
def _lhotse(folder: Path) -> Iterator[Writer]:
    """lhotse keeps an alignment in the recording's time."""

    def write(utterance: Utterance, found: Alignment) -> None:
        offset = _offset(utterance)
        items = [
            AlignmentItem(
                w.word, round(offset + w.start, 8), round(w.end - w.start, 8), w.confidence
            )
            for w in found.words
        ]
        cut = utterance.cut.map_supervisions(lambda s: s.with_alignment("word", items))
        write_line(replace(utterance, cut=cut).manifest_line())

    with line_writer(folder / "aligned_cuts.jsonl.gz") as write_line:
        yield write


def _offset(utterance: Utterance) -> float:
    return 0 if isinstance(utterance.cut, MixedCut) else utterance.cut.start


FORMATS = {"jsonl": _jsonl, "ctm": _ctm, "textgrid": _textgrid, "lhotse": _lhotse}
