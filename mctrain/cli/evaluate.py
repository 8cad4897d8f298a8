"""What `mctrain eval` scores, given its options."""

from dataclasses import asdict, replace
from functools import cache

from mctrain.cli.sources import named_sources
from mctrain.data.corpus import Corpus
from mctrain.data.source import DataConfig, EvaluationSet
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.evaluation.evaluate import Evaluation, evaluate
from mctrain.evaluation.statistics import compare
from mctrain.inference.model import Model


def chosen_corpora(
    model: Model, data: str | None, part: str | None, head: str | None, allow_commands: bool
) -> list[tuple[Corpus, str]]:
    """The data given, else the run's own sets, each with its head or else the one given."""
    sets = model.evaluation_sets
    if data:
        name, sources = named_sources(data, part)
        sets = {name: EvaluationSet(sources, model.network.head(head).name)}
    elif part:
        raise UserError("--part needs --data.")
    elif not sets:
        raise UserError("this model's run had no test or validation set. Give one with --data.")
    config = DataConfig(allow_commands=allow_commands)
    heads = [model.network.head(head or where.head).name for where in sets.values()]
    corpora = [Corpus.for_evaluation(name, where, config) for name, where in sets.items()]
    return list(zip(corpora, heads, strict=True))


class Scorer:
    def __init__(self, model: Model, config: SearchConfig) -> None:
        self.model = model
        self._search = cache(lambda head: Search(model.network.head(head), config))

    def score(
        self, corpus: Corpus, head: str, matrix: bool = False, rival: "Scorer | None" = None
    ) -> Evaluation:
        own = evaluate(self.model.network, corpus, self._search(head))
        extras = dict(own.extras)
        if matrix:
            scores = {h: own if h == head else self.score(corpus, h) for h in self.model.heads}
            extras["heads"] = {
                name: evaluation.score.report() for name, evaluation in scores.items()
            }
        if rival:
            heads = rival.model.heads
            other = rival.score(corpus, heads[0] if len(heads) == 1 else head)
            if [u.reference for u in own.utterances] != [u.reference for u in other.utterances]:
                raise UserError(
                    f"the two models' text rules give {corpus.name} different references, so they "
                    "cannot be compared."
                )
            extras["against"] = {
                "wer": other.score.wer,
                **asdict(compare(own.counts, other.counts)),
            }
        return replace(own, extras=extras)
