"""The faults that `check` finds."""

from dataclasses import dataclass, field

import numpy as np

from mctrain.data.corpus import Corpus


@dataclass(frozen=True)
class Finding:
    kind: str
    corpus: str | None
    role: str | None  # train, valid or test
    id: str | None
    message: str
    stops_training: bool = False


@dataclass
class Findings:
    faults: list[Finding] = field(default_factory=list)
    cuts: int = 0
    unknown_rates: dict[str, float] = field(default_factory=dict)

    @property
    def trains(self) -> bool:
        return not any(fault.stops_training for fault in self.faults)

    def refuse(
        self, kind: str, message: object, corpus: str | None = None, role: str | None = None
    ) -> None:
        self.faults.append(Finding(kind, corpus, role, None, str(message), stops_training=True))

    def warn(self, kind: str, message: str, corpus: str, role: str, cut: str | None = None) -> None:
        self.faults.append(Finding(kind, corpus, role, cut, message))

    def warn_of_rows(
        self, kind: str, message: str, corpus: Corpus, role: str, rows: np.ndarray
    ) -> None:
        for cut in (utterance.cut.id for utterance in corpus.each(rows)):
            self.warn(kind, f"cut {cut} of {corpus.name}: {message}", corpus.name, role, cut)
