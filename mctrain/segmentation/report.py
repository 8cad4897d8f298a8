"""One self-contained page on what was kept of a collection, with doubtful cuts to listen to."""

import base64
import io
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from heapq import nsmallest
from pathlib import Path
from typing import Any, NamedTuple

import soundfile
import soxr
from jinja2 import Environment, PackageLoader, StrictUndefined

from mctrain.data.soundfiles import AudioFault, read_span
from mctrain.files import printable, write_text
from mctrain.segmentation.collection import Recording
from mctrain.segmentation.cutting import DIFFERS, UNREADABLE, UNSURE, Span
from mctrain.segmentation.settings import CutRules
from mctrain.text.units import split_units

_EXAMPLES, _MAX_ROWS, _BINS = 8, 200, 10
_MAX_SECONDS, _RATE = 30, 16000


class _Example(NamedTuple):
    recording: Recording
    seconds: float  # of the recording
    span: Span


class _Row(NamedTuple):
    recording: Recording
    seconds: float
    kept_seconds: float
    cuts: int


@dataclass
class Summary:
    """Counts are by the reason for rejecting, which is None for what is kept."""

    rules: CutRules
    rows: list[_Row] = field(default_factory=list)
    counts: Counter[str | None] = field(default_factory=Counter)
    words: Counter[str | None] = field(default_factory=Counter)
    seconds: dict[str | None, float] = field(default_factory=lambda: defaultdict(float))
    # Seconds kept and rejected, in each tenth of the scores.
    scores: list[list[float]] = field(default_factory=lambda: [[0, 0] for _ in range(_BINS)])
    worst_kept: list[_Example] = field(default_factory=list)
    best_rejected: list[_Example] = field(default_factory=list)

    @property
    def total_seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    def add(self, recording: Recording, manifest: dict[str, Any], spans: list[Span]) -> None:
        """Count the `spans` of `recording`, whose lhotse `manifest` is empty if unreadable."""
        for span in spans:
            self.counts[span.reason] += 1
            self.seconds[span.reason] += span.seconds
            if span.reason != UNREADABLE:
                self.words[span.reason] += len(split_units(span.text or span.hypothesis))
            if span.score is not None:
                tenth = min(int(span.score * _BINS), _BINS - 1)
                self.scores[tenth][bool(span.reason)] += span.seconds
        seconds, cuts = manifest.get("duration", 0), [span for span in spans if not span.reason]
        self.rows.append(_Row(recording, seconds, sum(cut.seconds for cut in cuts), len(cuts)))
        examples = [_Example(recording, seconds, s) for s in spans if 0 < s.seconds <= _MAX_SECONDS]
        kept = self.worst_kept + [e for e in examples if not e.span.reason]
        rejected = self.best_rejected + [e for e in examples if e.span.reason in (DIFFERS, UNSURE)]
        self.worst_kept = nsmallest(_EXAMPLES, kept, key=lambda e: e.span.score or 0)
        self.best_rejected = nsmallest(_EXAMPLES, rejected, key=lambda e: -(e.span.score or 0))


def clock(seconds: float) -> str:
    """As `1:02:03`."""
    whole = round(seconds)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"


def write_page(summary: Summary, path: Path, examples: bool) -> None:
    """Write `summary` to `path`. Without `examples` the page has no audio and no transcript."""
    loader = PackageLoader("mctrain.segmentation", "")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    rows = nsmallest(_MAX_ROWS, summary.rows, key=lambda row: row.kept_seconds / (row.seconds or 1))
    page = templates.get_template("report.html").render(
        summary=summary, rows=rows, examples=examples, clock=clock, mp3=_mp3
    )
    write_text(path, printable(page))


def _mp3(example: _Example) -> str:
    """In base64. Empty if the audio has gone."""
    recording, seconds, span = example
    try:
        mono, rate = read_span(recording.audio, span.start or 0, span.seconds, None, None, seconds)
    except AudioFault:
        return ""
    samples = soxr.resample(mono, rate, _RATE).clip(-1, 1)
    soundfile.write(file := io.BytesIO(), samples, _RATE, format="MP3")
    return base64.b64encode(file.getvalue()).decode()
