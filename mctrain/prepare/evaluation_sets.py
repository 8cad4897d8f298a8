"""Opens the sets that a run validates on, and those that its final model is scored on."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from mctrain.data.corpus import Corpus
from mctrain.data.source import EvaluationSet
from mctrain.errors import UserError
from mctrain.prepare.setup import Setup

_VALIDATION_SECONDS = 60


def validation_corpora(setup: Setup) -> Iterator[Corpus]:
    """A sample of each. A far longer cut than any in training might run out of memory, hours in."""
    config = setup.config
    for name, where in config.validation_sets().items():
        corpus = Corpus.for_evaluation(name, where, config.data)
        limit = max(config.batch.max_cut_seconds, _VALIDATION_SECONDS)
        if len(rows := corpus.rows[corpus.seconds[corpus.rows] <= limit]):
            sample = replace(corpus, rows=rows).sample(config.validation.max_utterances)
            yield _whole(sample, setup)


def final_sets(setup: Setup) -> dict[str, EvaluationSet]:
    """The run's own sets, after those of the model that it started from."""
    own_sets, earlier = setup.config.final_sets(), setup.resumed or setup.source
    stored = earlier["evaluation_sets"] if earlier and setup.config.init_from else {}
    sets = {}
    for name, where in msgspec.convert(stored, dict[str, EvaluationSet]).items():
        if own_sets.get(name, where).sources != where.sources and not setup.resumed:
            name = f"{name}.before"
        sets[name] = where
    return sets | own_sets


def final_corpora(setup: Setup) -> tuple[list[Corpus], list[str]]:
    """The sets that can be scored, and why any of an earlier model's cannot."""
    corpora, notes, own_sets = [], [], setup.config.final_sets()
    for name, where in final_sets(setup).items():
        try:
            corpora.append(_whole(Corpus.for_evaluation(name, where, setup.config.data), setup))
        except UserError as error:
            if name in own_sets:
                raise
            notes.append(f"The earlier model's set {name} will not be scored: {error}")
    return corpora, notes


def _whole(corpus: Corpus, setup: Setup) -> Corpus:
    """What was given to be scored must be whole. Cuts held out of training may be as bad as it."""
    if not (corpus.where and corpus.where.hold_out):
        corpus.check_files(setup.spec.frontend)
    return corpus
