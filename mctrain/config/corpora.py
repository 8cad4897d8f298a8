"""The settings of a corpus, and the sets that a run validates and is scored on."""

from collections.abc import Mapping
from dataclasses import dataclass

from mctrain.data.source import EvaluationSet, Sources, source_list
from mctrain.errors import require
from mctrain.mixing.config import Weight


@dataclass(frozen=True)
class CorpusConfig:
    train: Sources | None = None
    valid: Sources | None = None
    test: Sources | None = None
    hold_out: float | None = None  # the share of `train` to validate on, if there is no `valid`
    weight: Weight = None
    head: str | None = None  # default: the corpus's name
    download: str | None = None  # where to get it; shown if it is missing

    def __post_init__(self) -> None:
        require(bool(self.train) or self.weight == 0, "train", "given", self.train)
        share = self.hold_out
        require(not share or 0 < share < 1, "hold_out", "between 0 and 1", share)


def validation_sets(corpora: Mapping[str, CorpusConfig]) -> dict[str, EvaluationSet]:
    """Each corpus's validation set, else what it holds out of training, by the corpus's name."""
    sets = {}
    for name, corpus in corpora.items():
        head = corpus.head or name
        if corpus.valid:
            sets[name] = EvaluationSet(source_list(corpus.valid), head)
        elif corpus.hold_out and corpus.train:
            sets[name] = EvaluationSet(source_list(corpus.train), head, corpus.hold_out)
    return sets


def final_sets(corpora: Mapping[str, CorpusConfig]) -> dict[str, EvaluationSet]:
    """What the final model is scored on: each corpus's test set, else its validation set."""
    sets = validation_sets(corpora) | {
        name: EvaluationSet(source_list(corpus.test), corpus.head or name)
        for name, corpus in corpora.items()
        if corpus.test
    }
    return {name: sets[name] for name in corpora if name in sets}
