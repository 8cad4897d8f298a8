"""One self-contained HTML page about a run, or about several side by side."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mctrain.evaluation.notes import score_notes
from mctrain.files import printable, write_text
from mctrain.reports.charts import Line, chart, color
from mctrain.reports.run_data import RunData, read_runs

_PLACES = ("name", "run_dir")  # which always differ
_SHARE = "mix/share/"
_CHARTS = {"loss per frame": ("train/loss", "valid/loss"), "validation WER, %": ("valid/wer",)}
_RUN_CHARTS = {
    "learning rate": "train/learning_rate",
    "seconds of audio per second": "train/audio_seconds_per_second",
    "seconds per step": "train/step_seconds",
}
_NEUTRAL = "#5a6570"  # for one run, whose colours stand for corpora


def write_report(folders: Sequence[Path], path: Path, examples: bool = True) -> None:
    """Write the page `path` on runs or sweeps. Without `examples` it has no test audio or text."""
    runs = read_runs(folders, examples)
    keys = dict.fromkeys(key for run in runs for key in run.settings if key not in _PLACES)
    shares = (tag for run in runs for tag in run.curves if tag.startswith(_SHARE))
    corpora = list(dict.fromkeys(tag.removeprefix(_SHARE) for tag in shares))
    templates = Environment(
        loader=PackageLoader("mctrain.reports", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    page = templates.get_template("report.html").render(
        runs=runs,
        color=color,
        notes=_notes,
        corpora=corpora,
        scored=list(dict.fromkeys(name for run in runs for name in run.results)),
        differing=[key for key in keys if len({str(run.settings.get(key)) for run in runs}) > 1],
        charts=[*_charts(runs, corpora), ("Learning rate and throughput", _run_charts(runs))],
    )
    write_text(path, printable(page))


def _notes(run: RunData) -> list[str]:
    """What its scores are of. Older runs did not store that."""
    described = {name: entry for name, entry in run.results.items() if "role" in entry}
    return list(score_notes(described)) if described else []


def _charts(
    runs: Sequence[RunData], corpora: Sequence[str]
) -> Iterator[tuple[str | None, list[Markup]]]:
    """One run has a colour for each corpus. Several have one each, and charts for each corpus."""
    groups: dict[str | None, list[tuple[RunData, str]]]
    if len(runs) == 1:
        groups = {None: [(runs[0], corpus) for corpus in corpora]}
    else:
        groups = {f"Corpus {corpus}": [(run, corpus) for run in runs] for corpus in corpora}
    for title, members in groups.items():
        drawn = []
        for label, tags in _CHARTS.items():
            lines = [
                Line(run, f"{tag}/{corpus}", color(number), "faint" if "train" in tag else "points")
                for number, (run, corpus) in enumerate(members)
                for tag in tags
                if f"{tag}/{corpus}" in run.curves
            ]
            drawn += [
                Markup(chart(lines, label, by_minutes, zooms=len(runs) > 1))
                for by_minutes in (False, True)
                if lines
            ]
        yield title, drawn


def _run_charts(runs: Sequence[RunData]) -> list[Markup]:
    """Those of the tags that belong to no one corpus."""
    drawn = []
    for label, tag in _RUN_CHARTS.items():
        lines = [
            Line(run, tag, color(number) if runs[1:] else _NEUTRAL, "plain")
            for number, run in enumerate(runs)
            if tag in run.curves
        ]
        if lines:
            drawn.append(Markup(chart(lines, label)))
    return drawn
