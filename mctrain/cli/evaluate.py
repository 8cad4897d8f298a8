"""What `mctrain eval` scores, given its options."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from mctrain.cli.options import load_model
from mctrain.cli.sources import sources_by_name
from mctrain.data.corpus import Corpus
from mctrain.data.source import EvaluationSet, Source
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.evaluation.comparison import comparison
from mctrain.evaluation.evaluate import Evaluation, decode_share, evaluate
from mctrain.evaluation.hypotheses_file import read_hypotheses
from mctrain.evaluation.results import file_identity
from mctrain.inference.model import Model
from mctrain.text.rules import TextRules

_AS_WRITTEN = TextRules(case="keep", punctuation="keep")


def chosen_sets(
    model: Model,
    data: list[str],
    parts: list[str],
    head: str | None,
    unscored_words: list[str] | None,
) -> dict[str, EvaluationSet]:
    """The sets of `data` and `parts`, else the run's own, with the head and words if given."""
    sets = model.evaluation_sets
    if data:
        name = model.network.head(head).name
        given = sources_by_name(data, parts).items()
        sets = {label: _given_set(sources, name, model) for label, sources in given}
    elif parts:
        raise UserError("--part needs --data.")
    elif not sets:
        raise UserError("this model's run had no test or validation set. Give one with --data.")
    if unscored_words is not None:
        words = ",".join(unscored_words).replace(",", " ").split()
        sets = {name: replace(where, unscored_words=words) for name, where in sets.items()}
    return {n: replace(s, head=model.network.head(head or s.head).name) for n, s in sets.items()}


def _given_set(sources: list[Source], head: str, model: Model) -> EvaluationSet:
    """Data that the run knew is scored as the run scored it."""
    for known in model.evaluation_sets.values():
        if known.sources == sources:
            role = "train" if known.hold_out else known.role
            return EvaluationSet(sources, head, None, role, known.unscored_words)
    return EvaluationSet(sources, head, role="given")


class Scorer:
    """Evaluates a model's heads with one search."""

    def __init__(self, model: Model, config: SearchConfig) -> None:
        self.model = model
        self.search = cache(lambda head: Search(model.network.head(head), config))

    def score(self, corpus: Corpus, head: str, matrix: bool, rival: "Rival | None") -> Evaluation:
        """`head` on `corpus`. The details gain all heads' scores, and a comparison, if asked."""
        evaluation = evaluate(self.model.network, corpus, self.search(head))
        details = dict(evaluation.details)
        if matrix:
            scored = {
                name: evaluation if name == head else self.score(corpus, name, False, None)
                for name in self.model.heads
            }
            details["heads"] = {name: other.score.report() for name, other in scored.items()}
        if against := rival and rival.compare(corpus, evaluation):
            details["against"] = against
        return replace(evaluation, details=details)


class RivalModel:
    """Another model, with the head that is given, or of the same name as ours, or its only one."""

    def __init__(
        self, path: Path, head: str | None, sets: Mapping[str, EvaluationSet], config: SearchConfig
    ) -> None:
        scorer = Scorer(load_model(path), config)
        known = scorer.model.heads
        self._network, self._identity = scorer.model.network, file_identity(path)
        self._searches: dict[str, Search] = {}
        for name, where in sets.items():
            if (chosen := head or (known[0] if len(known) == 1 else where.head)) not in known:
                raise UserError(
                    f"{path} has no head {chosen}. Give --against-head, one of: {', '.join(known)}."
                )
            self._searches[name] = scorer.search(chosen)

    def compare(self, corpus: Corpus, ours: Evaluation) -> dict[str, Any]:
        search = self._searches[corpus.name]
        decoded = decode_share(self._network, corpus, search).utterances
        theirs = {(u.id, u.row): u.hypothesis for u in decoded}
        figures = comparison(corpus, ours, theirs, search.head.rules)
        return figures | self._identity | {"head": search.head.name}


class RivalFile:
    """A file of another system's hypotheses."""

    def __init__(self, path: Path, head: str | None, corpora: Sequence[Corpus]) -> None:
        if head:
            raise UserError(f"--against-head is for a model, but {path} is a file of hypotheses.")
        self._hypotheses, self._identity = read_hypotheses(path, corpora), file_identity(path)

    def compare(self, corpus: Corpus, ours: Evaluation) -> dict[str, Any]:
        if not (theirs := self._hypotheses.get(corpus.name)):
            return {}
        return comparison(corpus, ours, theirs, _AS_WRITTEN) | self._identity


Rival = RivalModel | RivalFile


def holds_hypotheses(path: Path) -> bool:
    """Whether `path` is a file, and not a checkpoint."""
    return path.is_file() and path.suffix != ".ckpt" and not zipfile.is_zipfile(path)
