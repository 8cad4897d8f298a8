"""The settings of a corpus, and the sets that a run validates and is scored on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from mctrain.data.source import EvaluationSet, NamedSources, Sources, source_list
from mctrain.errors import UserError, require
from mctrain.mixing.config import Weight


@dataclass(frozen=True)
class CorpusConfig:
    train: Sources | None = None
    valid: Sources | None = None
    test: Sources | NamedSources | None = None  # one set, or several by name
    hold_out: float | None = None  # the share of `train` to validate on, if there is no `valid`
    weight: Weight = None
    group: str | None = None  # among whose members its weight counts
    augment: dict[str, Any] = field(default_factory=dict)  # where it differs from the run's
    head: str | None = None  # default: the corpus's name
    unscored_words: list[str] | None = None  # fillers, left out of scores. Default: its layout's
    download: str | None = None  # where to get it; shown if it is missing

    def __post_init__(self) -> None:
        require(bool(self.train) or self.weight == 0, "train", "given", self.train)
        share = self.hold_out
        require(not share or 0 < share < 1, "hold_out", "between 0 and 1", share)


def validation_sets(corpora: Mapping[str, CorpusConfig]) -> dict[str, EvaluationSet]:
    """Each corpus's validation set, else what it holds out of training, by the corpus's name."""
    sets = {}
    for name, corpus in corpora.items():
        if corpus.valid:
            sets[name] = _evaluation_set(name, corpus, corpus.valid, "valid")
        elif corpus.hold_out and corpus.train:
            sets[name] = _evaluation_set(name, corpus, corpus.train, "held out")
    return sets


def final_sets(corpora: Mapping[str, CorpusConfig]) -> dict[str, EvaluationSet]:
    """What the final model is scored on: each corpus's test sets, else its validation set.

    The test set `clean` of the corpus `libri` is called `libri.clean`.
    """
    sets: dict[str, EvaluationSet] = {}
    for name, corpus in corpora.items():
        scored = dict(_test_sets(name, corpus)) or validation_sets({name: corpus})
        for taken in scored.keys() & sets.keys():
            raise UserError(f"two sets would be scored as {taken}. Rename a corpus or a test set.")
        sets |= scored
    return sets


def _test_sets(name: str, corpus: CorpusConfig) -> Iterator[tuple[str, EvaluationSet]]:
    named = corpus.test if isinstance(corpus.test, dict) else {None: corpus.test}
    for key, sources in named.items():
        if sources:
            label = name if key is None else f"{name}.{key}"
            yield label, _evaluation_set(name, corpus, sources, "test")


def _evaluation_set(
    name: str, corpus: CorpusConfig, sources: Sources, role: Literal["test", "valid", "held out"]
) -> EvaluationSet:
    share = corpus.hold_out if role == "held out" else None
    head = corpus.head or name
    return EvaluationSet(source_list(sources), head, share, role, corpus.unscored_words)
