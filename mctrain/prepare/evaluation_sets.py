"""Opens the sets that a run validates on, and those that its final model is scored on."""

from collections.abc import Iterator
from dataclasses import replace

from mctrain.data.corpus import Corpus
from mctrain.data.source import EvaluationSet
from mctrain.errors import UserError
from mctrain.prepare.setup import Setup

_VALIDATION_SECONDS = 60


def validation_corpora(setup: Setup) -> Iterator[Corpus]:
    """A sample of each. A far longer cut than any in training might run out of memory, hours in."""
    config, count = setup.config, setup.config.validation.max_utterances
    for name, where in _with_held_cuts(config.validation_sets(), setup).items():
        corpus = Corpus.for_evaluation(
            name, where, config.data, max_held=None, opened=setup.indexes
        )
        limit = max(config.batch.max_cut_seconds, _VALIDATION_SECONDS)
        if len(rows := corpus.rows[corpus.seconds[corpus.rows] <= limit]):
            # Held cuts come in a fixed random order, which no new name changes.
            sample = replace(corpus, rows=rows[:count] if where.hold_out else rows).sample(count)
            yield _whole(sample, setup)


def final_sets(setup: Setup) -> dict[str, EvaluationSet]:
    """The run's own sets, after those of the model that it started from."""
    run_sets, sets = _with_held_cuts(setup.config.final_sets(), setup), {}
    for name, where in setup.hold_outs.inherited.items():
        is_other = run_sets.get(name, where).sources != where.sources
        sets[f"{name}.before" if is_other else name] = where
    return sets | run_sets


def final_corpora(setup: Setup) -> tuple[list[Corpus], list[str]]:
    """The sets that can be scored, and what there is to say of the hold-outs and earlier sets."""
    corpora, notes, run_sets = [], list(setup.hold_outs.describe()), setup.config.final_sets()
    for name, where in final_sets(setup).items():
        try:
            corpus = Corpus.for_evaluation(name, where, setup.config.data, opened=setup.indexes)
            corpora.append(_whole(corpus, setup))
        except UserError as error:
            if name in run_sets:
                raise
            notes.append(f"The earlier model's set {name} will not be scored: {error}")
    return corpora, notes


def _with_held_cuts(sets: dict[str, EvaluationSet], setup: Setup) -> dict[str, EvaluationSet]:
    held = setup.hold_outs.split.held
    return {n: replace(s, held=held[n]) if s.hold_out else s for n, s in sets.items()}


def _whole(corpus: Corpus, setup: Setup) -> Corpus:
    """What was given to be scored must be whole. Cuts held out of training may be as bad as it."""
    if not (corpus.where and corpus.where.hold_out):
        corpus.check_files(setup.spec.frontend)
    return corpus
