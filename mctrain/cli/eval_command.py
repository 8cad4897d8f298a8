"""The command that scores a model."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from mctrain.cli.options import (
    AllowCommands,
    AsJson,
    HeadName,
    ModelPath,
    Part,
    load_model,
)
from mctrain.cli.search_options import search_options
from mctrain.decoding.search_config import SearchConfig


@search_options()
def evaluate(
    search: SearchConfig,
    model: ModelPath,
    data: Annotated[str | None, Option(help="A path, or {path: ..., part: ...}.")] = None,
    part: Part = None,
    head: HeadName = None,
    matrix: Annotated[bool, Option("--matrix", help="Score each head on each corpus.")] = False,
    against: Annotated[
        Path | None, Option(help="Another model, to compare by a paired test.")
    ] = None,
    out: Annotated[Path | None, Option(help="Write results and hypotheses to this folder.")] = None,
    as_json: AsJson = False,
    allow_commands: AllowCommands = False,
) -> None:
    """Score a model on its run's test sets, or on other data."""
    from mctrain.cli.evaluate import Scorer, chosen_corpora
    from mctrain.cli.tables import print_scores
    from mctrain.evaluation.results import results_json, write_results

    scorer = Scorer(load_model(model), search)
    rival = Scorer(load_model(against), search) if against else None
    head = head or (scorer.model.heads[0] if matrix and data else None)
    chosen = chosen_corpora(scorer.model, data, part, head, allow_commands)
    evaluations = {corpus.name: scorer.score(corpus, own, matrix, rival) for corpus, own in chosen}
    if out:
        write_results(evaluations, out)
    if as_json:
        print(results_json(evaluations), end="")
    else:
        print_scores(evaluations)
    if any(evaluation.unreadable for evaluation in evaluations.values()):
        raise Exit(1)
