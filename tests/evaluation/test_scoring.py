import tracemalloc

import numpy as np
import pytest

from mctrain.evaluation.scoring import Score
from mctrain.kernels.cpu import edits


def test_errors_are_pooled():
    nine = "A B C D E F G H I"
    assert (Score.of("YES", "NO") + Score.of(nine, nine)).wer == 10


def test_each_kind_of_error_is_counted():
    score = Score.of("A B C D E F", "A X C E F G")
    assert (score.substitutions, score.deletions, score.insertions) == (1, 1, 1)
    assert (Score.of("", "A B").insertions, Score.of("A B", "").deletions) == (2, 2)


def test_a_character_of_a_script_without_spaces_counts_as_a_word():
    score = Score.of("你好世界", "你好 世间")
    assert (score.wer, score.cer) == (25, 25)
    assert Score.of("我用 IPHONE 拍", "我用ANDROID拍").wer == 25


def test_a_tie_between_substitutions_and_gaps_goes_as_in_sclite():
    score = Score.of("A B C", "X Y A")
    assert (score.substitutions, score.deletions, score.insertions) == (3, 0, 0)


@pytest.mark.parametrize("seed", range(40))
def test_long_texts_get_the_pairs_of_the_whole_table(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    reference = rng.integers(rng.integers(2, 9), size=rng.integers(40, 1500))
    kept = rng.random(len(reference)) > rng.choice([0, 0.02, 0.3, 0.9])
    hypothesis = np.where(rng.random(len(reference)) < rng.choice([0, 0.1, 1]), 1, reference)[kept]
    places = rng.integers(len(hypothesis) + 1, size=rng.choice([0, 5, 300]))
    hypothesis = np.insert(hypothesis, places // rng.choice([1, 9999]), 0)
    whole = edits.word_pairs(reference, hypothesis)
    monkeypatch.setattr(edits, "_MAX_CELLS", 100)
    np.testing.assert_array_equal(edits.word_pairs(reference, hypothesis), whole)


def test_a_hundred_thousand_words_take_little_memory():
    reference = np.random.default_rng(0).integers(5000, size=100_000)
    hypothesis = np.delete(reference, np.arange(50, 100_000, 100))
    hypothesis[::99] = -1
    edits.word_pairs(reference[:3000], hypothesis[:3000])  # compiles
    tracemalloc.start()  # numba's arrays are traced too
    pairs = edits.word_pairs(reference, hypothesis)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (pairs < 0).sum(axis=0).tolist() == [0, 1000]
    assert 1e6 < peak < 50e6
