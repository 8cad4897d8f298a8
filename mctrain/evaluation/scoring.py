"""Word and character errors, pooled over utterances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from rapidfuzz.distance import Levenshtein

from mctrain.kernels.cpu.edits import word_pairs
from mctrain.text.units import split_units


@dataclass(frozen=True)
class Score:
    """A character of a script without spaces counts as a word, which gives the mixed error rate."""

    utterances: int = 0
    words: int = 0
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    characters: int = 0  # spaces are not counted
    character_errors: int = 0

    @classmethod
    def of(cls, reference: str, hypothesis: str) -> Self:
        """The errors of `hypothesis` against `reference`, two texts that are already normalised."""
        return cls.of_units(split_units(reference), split_units(hypothesis))

    @classmethod
    def of_units(cls, reference: Sequence[str], hypothesis: Sequence[str]) -> Self:
        """The errors of the words of `hypothesis` against those of `reference`."""
        pairs = paired_words(reference, hypothesis)
        deletions, insertions = len(pairs) - len(hypothesis), len(pairs) - len(reference)
        substitutions = sum(first != second for first, second in pairs) - deletions - insertions
        characters = "".join(reference)
        character_errors = Levenshtein.distance(characters, "".join(hypothesis), score_hint=0)
        word_errors = substitutions, deletions, insertions
        return cls(1, len(reference), *word_errors, len(characters), character_errors)

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(sum, pairs))

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def wer(self) -> float:
        return 100 * self.errors / max(self.words, 1)

    @property
    def cer(self) -> float:
        return 100 * self.character_errors / max(self.characters, 1)

    def report(self) -> dict[str, float]:
        return {"wer": self.wer, "errors": self.errors, "cer": self.cer, **vars(self)}


def paired_words(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[str, str]]:
    """Each word of `reference` with the word of `hypothesis` that it is scored against.

    A missing word is empty.
    """
    ids: dict[str, int] = {}
    rows = ([ids.setdefault(word, len(ids)) for word in row] for row in (reference, hypothesis))
    places = word_pairs(*(np.array(row, np.int64) for row in rows)).tolist()
    return [(reference[i] if i >= 0 else "", hypothesis[j] if j >= 0 else "") for i, j in places]
