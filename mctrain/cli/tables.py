"""Results as tables on standard output."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from mctrain.inference.evaluation import Evaluation
from mctrain.mixing.summary import MergeSummary, PlanSummary


def print_scores(evaluations: Mapping[str, Evaluation]) -> None:
    rows = [
        [name, e.head, f"{s.wer:.2f}%", f"{s.cer:.2f}%", s.errors, s.words, s.utterances]
        for name, e in evaluations.items()
        for s in [e.score]
    ]
    if rows:
        _print_table(["corpus", "head", "WER", "CER", "errors", "words", "utterances"], rows)


def print_plan(plan: PlanSummary, unknown_rates: Mapping[str, float]) -> None:
    print(f"Epoch {plan.epoch} on {plan.ranks} rank(s). Shares are of {plan.unit}.")
    _print_table(
        ["corpus", "hours", "cuts", "epoch hours", "asked", "got", "passes", "<unk>"],
        (
            [
                name,
                f"{corpus.hours:,.2f}",
                corpus.cuts,
                f"{corpus.epoch_hours:,.2f}",
                f"{corpus.share_asked:.1%}",
                f"{corpus.share_got:.1%}",
                f"{corpus.passes:,.2f}",
                f"{unknown_rates[name]:.1%}",
            ]
            for name, corpus in plan.corpora.items()
        ),
    )
    for name, corpus in plan.corpora.items():
        for reason, count in corpus.filtered.items():
            print(f"Left out of {name}: {count:,} ({reason})")
    print(
        f"{plan.steps:,} steps, {plan.padding:.1%} padding, "
        f"largest batch {plan.max_batch_seconds:,.1f} padded seconds"
    )
    if plan.merging:
        _print_merging(plan.merging)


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
    table = Table(box=box.SIMPLE_HEAD)
    for number, title in enumerate(header):
        table.add_column(title, justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    Console(markup=False, highlight=False, emoji=False).print(table)
