"""Compares an evaluation with another system's hypotheses, under rules that are fair to both."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from mctrain.data.corpus import Corpus
from mctrain.evaluation.evaluate import Evaluation, error_counts
from mctrain.evaluation.hypotheses_file import Key
from mctrain.evaluation.scoring import Score
from mctrain.evaluation.scoring_rules import ScoringRules
from mctrain.evaluation.statistics import compare
from mctrain.text.rules import TextRules


def comparison(
    corpus: Corpus, ours: Evaluation, theirs: Mapping[Key, str], their_rules: TextRules
) -> dict[str, Any]:
    """Both WERs on `corpus`, and their paired test.

    `theirs` has the other system's hypotheses, which it wrote under `their_rules`.
    """
    rules = ScoringRules.of(corpus, ours.head_rules, their_rules)
    first = [rules.score(u.reference, u.hypothesis) for u in ours.utterances]
    second = [rules.score(u.reference, theirs.get((u.id, u.row), "")) for u in ours.utterances]
    return {
        "wer": sum(second, Score()).wer,
        "our_wer": sum(first, Score()).wer,
        **asdict(compare(error_counts(first), error_counts(second))),
        "scoring": rules.report(),
    }
