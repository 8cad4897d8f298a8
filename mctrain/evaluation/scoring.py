"""Word and character errors, pooled over utterances."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from rapidfuzz.distance import Levenshtein

from mctrain.kernels.cpu.edits import word_pairs


@dataclass(frozen=True)
class Score:
    utterances: int = 0
    words: int = 0
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    characters: int = 0  # spaces are not counted
    character_errors: int = 0

    @classmethod
    def of(cls, reference: str, hypothesis: str, unscored_words: Collection[str] = ()) -> Self:
        expected, found = (scored_words(text, unscored_words) for text in (reference, hypothesis))
        pairs = paired_words(expected, found)
        deletions, insertions = len(pairs) - len(found), len(pairs) - len(expected)
        substitutions = sum(said != heard for said, heard in pairs) - deletions - insertions
        characters, spelt = "".join(expected), "".join(found)
        character_errors = Levenshtein.distance(characters, spelt)
        return cls(
            1,
            len(expected),
            substitutions,
            deletions,
            insertions,
            len(characters),
            character_errors,
        )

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


def scored_words(text: str, unscored_words: Collection[str]) -> list[str]:
    return [word for word in text.split() if word.upper() not in unscored_words]


def paired_words(expected: Sequence[str], found: Sequence[str]) -> list[tuple[str, str]]:
    """The words as they are scored against each other. A missing one is empty."""
    numbers = {word: number for number, word in enumerate([*expected, *found])}
    places = word_pairs(
        *(np.array([numbers[w] for w in own], np.int64) for own in (expected, found))
    )
    return [(expected[i] if i >= 0 else "", found[j] if j >= 0 else "") for i, j in places.tolist()]
