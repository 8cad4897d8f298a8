"""Results as tables on standard output."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from mctrain.evaluation.notes import score_notes
from mctrain.mixing.summary import CorpusSummary, MergeSummary, PlanSummary

if TYPE_CHECKING:  # a command should not wait for the imports of the others
    from mctrain.evaluation.evaluate import Evaluation
    from mctrain.inference.alignment.corpus import Summary
    from mctrain.prepare.check import Findings

_FILE_WIDTH = 1000  # in a log, no cell is folded


def print_scores(evaluations: Mapping[str, "Evaluation"], model: Path | None = None) -> None:
    """A row for each of `evaluations`, and under them what each is. `model` is what was scored."""
    if not evaluations:
        return
    reports = {name: evaluation.report() for name, evaluation in evaluations.items()}
    header = ["corpus", "set", "head", "WER", "95%", "CER", "sub", "del", "ins", "words", "RTF"]
    _print_table(header, ([name, *_score_cells(report)] for name, report in reports.items()))
    if matrix := {name: report["heads"] for name, report in reports.items() if "heads" in report}:
        rows = ([c, *(f"{s['wer']:.2f}%" for s in row.values())] for c, row in matrix.items())
        _print_table(["WER with head", *next(iter(matrix.values()))], rows)
    if model:
        print(f"Model: {model}")
    print("\n".join(score_notes(reports)))


def _score_cells(report: Mapping[str, Any]) -> list[object]:
    interval = "{:.1f}-{:.1f}".format(*report["wer_interval"]) if report["wer_interval"] else "-"
    rates = f"{report['wer']:.2f}%", interval, f"{report['cer']:.2f}%"
    counts = (report[key] for key in ("substitutions", "deletions", "insertions", "words"))
    return [report["role"], report["head"], *rates, *counts, f"{report['real_time_factor']:.4f}"]


def print_findings(findings: "Findings") -> None:
    for fault in findings.faults:
        print(f"{'error' if fault.stops_training else 'warning'}: {fault.message}")
    for name, rate in findings.unknown_rates.items():
        print(f"{name}: {rate:.2%} unknown tokens")
    kinds = Counter(fault.kind for fault in findings.faults)
    listed = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items()) or "no faults"
    print(
        f"{findings.cuts:,} cuts: {listed}. "
        f"{'It will train' if findings.trains else 'Training would fail'}."
    )


def print_alignment_summary(summary: "Summary", folder: Path) -> None:
    from mctrain.inference.alignment.corpus import KEPT, RANKING, UNALIGNED

    print(f"Aligned {summary.aligned:,} utterances into {folder}")
    if summary.unaligned:
        print(f"Not aligned, from {UNALIGNED}:")
        for line in summary.unaligned[:5]:
            print(f"  {line['id']}  {line['reason']}")
    if summary.unspelled_words:
        print(
            f"The head cannot spell {summary.unspelled_words:,} of the words, such as those with "
            "digits. They are timed by the speech between the others, and have no confidence"
        )
    if summary.worst:
        print(f"The worst fits, of all in {RANKING}:")
        for fit in summary.worst:
            score = "none" if fit["score"] is None else f"{fit['score']:.2f}"
            print(f"  {score:>7}  {fit['id']}  {shorten(str(fit['text']), 60)}")
    if summary.kept is not None:
        print(f"{KEPT} has the best {summary.kept:,}")
    elif (folder / KEPT).exists():
        print(f"The {KEPT} there is from an earlier command")


def print_plan(plan: PlanSummary, unknown_rates: Mapping[str, float]) -> None:
    print(f"Epoch {plan.epoch} on {plan.ranks} rank(s). Shares are of {plan.unit}.")
    _print_table(
        ["corpus", "hours", "cuts", "epoch hours", "asked", "got", "passes", "<unk>"],
        (
            [
                label,
                f"{corpus.hours:,.2f}",
                corpus.cuts,
                f"{corpus.epoch_hours:,.2f}",
                f"{corpus.share_asked:.1%}",
                f"{corpus.share_got:.1%}",
                f"{corpus.passes:,.2f}",
                "" if name is None else f"{unknown_rates[name]:.1%}",
            ]
            for label, name, corpus in _tree(plan)
        ),
    )
    for name, corpus in plan.corpora.items():
        for reason, count in corpus.filtered.items():
            print(f"Left out of {name}: {count:,} ({reason})")
    print(
        f"{plan.steps:,} steps, {plan.padding:.1%} padding, "
        f"largest batch {plan.max_batch_seconds:,.1f} padded seconds"
    )
    print(
        f"A GPU packs a batch into {plan.packed_seconds:,g} s, {plan.packed_fill:.1%} of it audio"
    )
    if plan.merging:
        _print_merging(plan.merging)


def _tree(
    plan: PlanSummary, group: str | None = None, indent: str = ""
) -> Iterator[tuple[str, str | None, CorpusSummary]]:
    """Each row's label, its corpus's name unless it is a group, and its figures."""
    for name, summary in plan.groups.items():
        if summary.group == group:
            yield f"{indent}{name}/", None, summary
            yield from _tree(plan, name, f"{indent}  ")
    yield from ((indent + name, name, c) for name, c in plan.corpora.items() if c.group == group)


def _print_merging(merging: MergeSummary) -> None:
    _print_table(
        ["example size", "minibatches (count × size)", "discarded"],
        (
            [
                queue.example_size,
                ", ".join(f"{count} × {size}" for size, count in queue.minibatches.items()),
                queue.discarded,
            ]
            for queue in merging.queues
        ),
    )
    print(
        f"{merging.examples:,} examples, {merging.discarded:,} discarded "
        f"({merging.discarded / merging.examples:.1%}), mean minibatch size "
        f"{merging.mean_minibatch_size:.1f}, {merging.distinct_shapes} distinct shapes"
    )


def _print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    for number, title in enumerate(header):
        table.add_column(title, justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    width = None if sys.stdout.isatty() else _FILE_WIDTH
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)
