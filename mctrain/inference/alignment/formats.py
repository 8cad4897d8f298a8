"""Writes alignments as JSON Lines, CTM, Praat TextGrids and lhotse cuts."""

import json
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from lhotse.cut import MixedCut
from lhotse.supervision import AlignmentItem
from praatio.textgrid import IntervalTier, Textgrid

from mctrain.data.audio import Utterance
from mctrain.files import atomic_path, atomic_writer, escaped, line_writer
from mctrain.inference.alignment.result import Alignment

Writer = Callable[[Utterance, Alignment], object]
_CTM_SYNTAX = re.compile(r"\s|^;")


@contextmanager
def _jsonl(path: Path) -> Iterator[Writer]:
    with line_writer(path) as write:
        yield lambda u, alignment: write(
            json.dumps({"id": u.cut.id, **alignment.plain()}, ensure_ascii=False)
        )


@contextmanager
def _ctm(path: Path) -> Iterator[Writer]:
    """As sclite needs it: in the recording's time, with channels from 1, and sorted."""
    # For each utterance, what it is sorted by, and where its lines wait.
    places: list[tuple[str, int, float, int, int]] = []

    def write(utterance: Utterance, alignment: Alignment) -> None:
        supervision, offset = utterance.cut.supervisions[0], _offset(utterance)
        recording = escaped(supervision.recording_id, _CTM_SYNTAX)
        channel, start = int(np.min(supervision.channel)) + 1, unsorted.tell()
        for w in alignment.words:
            times = f"{offset + w.start:.3f} {w.end - w.start:.3f}"
            confidence = "" if w.confidence is None else f" {w.confidence:.4f}"
            unsorted.write(f"{recording} {channel} {times} {w.word}{confidence}\n".encode())
        places.append((recording, channel, offset, start, unsorted.tell() - start))

    with atomic_writer(path) as file, tempfile.TemporaryFile(dir=path.parent) as unsorted:
        yield write
        for *_, start, size in sorted(places):
            unsorted.seek(start)
            file.write(unsorted.read(size))


@contextmanager
def _lhotse(path: Path) -> Iterator[Writer]:
    """lhotse keeps an alignment in the recording's time."""

    def write(utterance: Utterance, alignment: Alignment) -> None:
        offset = _offset(utterance)
        items = [
            AlignmentItem(
                w.word, round(offset + w.start, 8), round(w.end - w.start, 8), w.confidence
            )
            for w in alignment.words
        ]
        cut = utterance.cut.map_supervisions(lambda s: s.with_alignment("word", items))
        write_line(replace(utterance, cut=cut).manifest_line())

    with line_writer(path) as write_line:
        yield write


def write_textgrid(path: Path, alignment: Alignment, seconds: float) -> None:
    """Write `alignment`, of an utterance that lasts `seconds`, as the tiers words and tokens."""
    grid = Textgrid(0, seconds)
    tiers = {
        "words": [(w.start, w.end, w.word) for w in alignment.words],
        "tokens": [(t.start, t.end, t.token) for t in alignment.tokens],
    }
    for name, intervals in tiers.items():
        lasting = [interval for interval in intervals if interval[0] < interval[1]]
        grid.addTier(IntervalTier(name, lasting, 0, seconds))
    with atomic_path(path, sync=False) as partial:
        grid.save(str(partial), "long_textgrid", includeBlankSpaces=True)


def _offset(utterance: Utterance) -> float:
    return 0 if isinstance(utterance.cut, MixedCut) else utterance.cut.start


# The formats that have one file for a whole corpus: its name, and what writes it.
CORPUS_FILES = {
    "jsonl": ("alignments.jsonl", _jsonl),
    "ctm": ("alignments.ctm", _ctm),
    "lhotse": ("aligned_cuts.jsonl.gz", _lhotse),
}
