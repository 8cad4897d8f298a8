import numpy as np
import pytest

from mctrain.inference.alignment.result import Alignment
from mctrain.lattice import TokenPath
from mctrain.text.tokenizer import TokenizerConfig, train_tokenizer


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ([0, 1, 3, 5], [0, 2, 4, 6], [(0, 4), (4, 6.5)]),
        ([0, 2, 3, 6], [0, 2, 3, 6], [(2, 4), (6, 6.5)]),
        ([0, 1, 4, 5], [0, 1, 4, 5], [(0, 2), (4, 6)]),
        ([2, 2, 2, 2], [2, 2, 2, 2], [(2, 2.625), (2.625, 3)]),
    ],
)
def test_a_word_marks_time_goes_to_the_words_that_it_touches(first, last, expected):
    tokenizer = train_tokenizer(["A B"], TokenizerConfig("characters"))
    path = TokenPath(np.array(first), np.array(last), np.log([1, 0.5, 0.5, 0.5]), np.ones(4), 0, 0)
    words = Alignment.along(path, tokenizer.encode("A B"), tokenizer, 1, 6.5).words
    assert [(word.start, word.end) for word in words] == expected
    assert [word.confidence for word in words] == pytest.approx([0.5, 0.25], abs=1e-3)


def test_a_closing_mark_counts_for_its_own_word_and_is_timed_as_any_other():
    tokenizer = train_tokenizer(["A B"], TokenizerConfig("characters"), marks_ends=True)
    frames, last = np.array([1, 3, 5, 9]), np.array([2, 4, 6, 9])
    path = TokenPath(frames, last, np.log([1, 0.1, 0.5, 0.5]), np.ones(4), 0, 0)
    words = Alignment.along(path, tokenizer.encode("A B"), tokenizer, 1, 12).words
    assert [(word.start, word.end) for word in words] == [(1, 4), (4, 7)]
    assert [word.confidence for word in words] == pytest.approx([0.1, 0.25], abs=1e-3)
