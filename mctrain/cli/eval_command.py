"""The command that scores a model."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from mctrain.cli.options import AllowCommands, AsJson, HeadName, ModelPath, Overwrite, load_model
from mctrain.cli.search_options import search_options
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError


@search_options()
def evaluate(
    search: SearchConfig,
    model: ModelPath,
    data: Annotated[
        list[str] | None, Option(help="A path, or {path: ..., part: ...}. Repeat it for more rows.")
    ] = None,
    part: Annotated[
        list[str] | None, Option(help="Of a corpus that has several. May be repeated.")
    ] = None,
    head: HeadName = None,
    unscored_words: Annotated[
        list[str] | None,
        Option(help="Words to leave out, such as UH,UM, or '' for none. Default: the corpus's."),
    ] = None,
    matrix: Annotated[bool, Option("--matrix", help="Score each head on each corpus.")] = False,
    against: Annotated[
        Path | None,
        Option(help="Another model, or a file of any system's hypotheses, for a paired test."),
    ] = None,
    against_head: Annotated[str | None, Option(help="The other model's head.")] = None,
    out: Annotated[Path | None, Option(help="Write results and hypotheses to this folder.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    allow_commands: AllowCommands = False,
) -> None:
    """Score a model on its run's test sets, or on other data."""
    if against_head and not against:
        raise UserError("--against-head needs --against.")
    if overwrite and not out:
        raise UserError("--overwrite needs --out.")

    from mctrain.cli import evaluate as scoring
    from mctrain.cli.inputs import input_files
    from mctrain.cli.run_data import data_config, relocated, run_settings
    from mctrain.cli.tables import print_scores
    from mctrain.data.corpus import Corpus
    from mctrain.evaluation.results import result_paths, results_json, write_results
    from mctrain.outputs import OutputGuard
    from mctrain.terminal import say

    if search.n_best > 1 and not out:
        say("--n-best changes no score. Give --out to get its lists, in hypotheses.jsonl")
    scorer = scoring.Scorer(load_model(model), search)
    head = head or (scorer.model.heads[0] if matrix and data else None)
    sets = scoring.chosen_sets(scorer.model, data or [], part or [], head, unscored_words)
    settings = run_settings(model)
    sets = sets if data else {name: relocated(where, settings) for name, where in sets.items()}
    config = data_config(settings, allow_commands)
    corpora = [Corpus.for_evaluation(name, where, config, model) for name, where in sets.items()]
    if out:
        guard = OutputGuard("eval", out, input_files(model, against, search, *corpora), overwrite)
        guard.check(result_paths(sets, out))
    rival: scoring.Rival | None = None
    if against and scoring.holds_hypotheses(against):
        rival = scoring.RivalFile(against, against_head, corpora)
    elif against:
        rival = scoring.RivalModel(against, against_head, sets, search)
    evaluations = {c.name: scorer.score(c, sets[c.name].head, matrix, rival) for c in corpora}
    if as_json:
        print(results_json(evaluations, model), end="")
    else:
        print_scores(evaluations, model)
    if out:
        with guard:
            write_results(evaluations, out, model)
    if any(evaluation.unreadable for evaluation in evaluations.values()):
        raise Exit(1)
