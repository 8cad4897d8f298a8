"""The rules under which a reference and a hypothesis are compared, apart from any head's own."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

from mctrain.data.corpus import Corpus
from mctrain.evaluation.scoring import Score
from mctrain.text.rules import TextRules
from mctrain.text.units import split_units

_FOLDED_LETTERS = str.maketrans({"ẞ": "SS", "ı": "I", "İ": "I"})


@dataclass(frozen=True)
class ScoringRules:
    """Both texts are normalised by `text` and split into units, and lose `unscored_words`."""

    text: TextRules
    unscored_words: frozenset[str] = frozenset()
    folds_letters: bool = False  # ß is SS, and i, ı and İ are one: for heads that case them apart

    @classmethod
    def of(cls, corpus: Corpus, *heads: TextRules) -> Self:
        """The rules for `corpus` that ignore case and punctuation, and are fair to all `heads`.

        For one head that keeps neither case nor punctuation, they are that head's.
        """
        uncased = [rules for rules in heads if rules.case != "keep"]
        if len({(rules.is_turkic, rules.merge_letters and rules.case) for rules in uncased}) > 1:
            return cls(TextRules("NFKC"), corpus.unscored_words, folds_letters=True)
        text = uncased[0] if uncased else replace(heads[0], case="upper", merge_letters=False)
        text = text if uncased else text.resolved([corpus.texts()])
        form = "NFKC" if "K" not in text.form and any("K" in h.form for h in heads) else text.form
        return cls(replace(text, form=form, punctuation="drop"), corpus.unscored_words)

    def units(self, text: str) -> list[str]:
        """What is scored of `text`, which may be as written or under any head's rules."""
        return self.without_unscored(self._normalised(text))

    def score(self, reference: str, hypothesis: str) -> Score:
        """The errors of `hypothesis` against `reference`, each as its source or head wrote it."""
        return Score.of_units(self.units(reference), self.units(hypothesis))

    def score_as_written(self, reference: str, hypothesis: str, head: TextRules) -> Score:
        """As `score`, but with the case and punctuation that the rules of `head` keep."""
        rows = []
        for text in (reference, hypothesis):
            units = split_units(head(text))
            keys = [" ".join(self._normalised(unit)) for unit in units]
            rows.append(self.without_unscored(units, keys))
        return Score.of_units(*rows)

    def without_unscored(self, units: list[str], keys: Sequence[str] | None = None) -> list[str]:
        """The `units` that are no part of an unscored word. `keys` has each one normalised."""
        if not self._unscored:
            return units
        keys, kept, place = keys or units, [], 0
        while place < len(units):
            words = self._unscored.get(keys[place], ())
            size = max((len(w) for w in words if w == keys[place : place + len(w)]), default=0)
            if not size:
                kept.append(units[place])
            place += size or 1
        return kept

    def report(self) -> dict[str, Any]:
        merges = self.folds_letters or self.text.merge_letters
        unscored = sorted(self.unscored_words)
        return asdict(self.text) | {"merge_letters": merges, "unscored_words": unscored}

    def _normalised(self, text: str) -> list[str]:
        text = self.text(text)
        return split_units(text.translate(_FOLDED_LETTERS) if self.folds_letters else text)

    @cached_property
    def _unscored(self) -> dict[str, list[list[str]]]:
        """By their first unit: one such as `uh-huh` or `那个` has several."""
        words = defaultdict(list)
        for word in self.unscored_words:
            # Readers remove tags, and `[noise]` must not take the word `noise` with it.
            if not word.startswith(("[", "<", "{")) and (units := self._normalised(word)):
                words[units[0]].append(units)
                words[" ".join(units)].append([" ".join(units)])
        return dict(words)
