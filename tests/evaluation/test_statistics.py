import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from mctrain.evaluation.evaluate import Decoded, Evaluation
from mctrain.evaluation.results import write_results
from mctrain.evaluation.scoring_rules import ScoringRules
from mctrain.evaluation.statistics import compare, wer_interval
from mctrain.text.rules import TextRules


def test_the_interval_is_that_of_a_proportion_where_each_utterance_is_a_word():
    counts = np.stack([np.arange(10_000) < 2000, np.ones(10_000)], axis=1).astype(int)
    assert wer_interval(counts) == pytest.approx((20 - 1.96 * 0.4, 20 + 1.96 * 0.4), abs=0.05)


def test_the_paired_test_is_the_sign_test_where_each_gap_is_one():
    first = np.array([[1, 5]] * 8 + [[0, 5]] * 2 + [[3, 5]] * 10)
    second = np.array([[0, 5]] * 8 + [[1, 5]] * 2 + [[3, 5]] * 10)
    assert compare(first, second).difference == 6
    assert compare(first, second).p_value == pytest.approx(2 * 56 / 1024, abs=0.01)
    assert (compare(first, first).p_value, compare(first, first).interval) == (1, (0, 0))


def test_no_interval_claims_certainty():
    assert wer_interval(np.array([[1, 5]])) is None
    assert compare(np.array([[1, 5]]), np.array([[3, 5]])).interval is None
    # Wilson's interval for none of 100, from Newcombe's formula z^2 / (n + z^2).
    assert wer_interval(np.array([[0, 50], [0, 50]])) == pytest.approx((0, 3.70), abs=0.01)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("sctk"), reason="needs NIST's sctk")
def test_sclite_scores_our_files_to_our_figures(tmp_path):
    rng, fillers = np.random.default_rng(0), frozenset(["UH"])
    words = [
        "A",
        "B",
        "C",
        "D",
        "E",
        "UH",
        "(X)",
        "{",
        "/",
        "@",
        ";;",
        "*",
        "ДА",
        "T-",
        "IT'S",
        "你好",
    ]
    texts = [[" ".join(rng.choice(words, rng.integers(9))) for _ in "rh"] for _ in range(2000)]
    rules = ScoringRules(TextRules(punctuation="keep"), fillers)
    decoded = [Decoded("an (odd) id", 0, *pair, rules.score(*pair)) for pair in texts]
    evaluation = Evaluation("x", rules.text, rules, decoded, 1, {})
    write_results({"../c": evaluation}, tmp_path, Path(__file__))
    hypotheses, references = sorted(tmp_path.glob("trn/*"))
    command = [
        "sctk",
        "sclite",
        "-r",
        references,
        "trn",
        "-h",
        hypotheses,
        "trn",
        "-i",
        "spu_id",
        "-s",
        "-o",
        "rsum",
        "stdout",
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    totals = list(
        map(int, re.findall(r"\d+", next(line for line in printed.splitlines() if "| Sum" in line)))
    )
    score = evaluation.score
    assert [totals[1], *totals[3:6]] == [
        score.words,
        score.substitutions,
        score.deletions,
        score.insertions,
    ]
