from itertools import pairwise

import numpy as np
import pytest

from mctrain.decoding.hypothesis import Word
from mctrain.inference.alignment.result import Alignment, Token
from mctrain.inference.alignment.transcript import Transcript
from mctrain.inference.alignment.wildcards import with_unspelled_words
from mctrain.lattice import TokenPath
from mctrain.text.rules import TextRules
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


def aligned(text, training_text, config, marks_ends=False):
    """Each token takes a second, and all is loud."""
    rules, tokenizer = TextRules(), train_tokenizer(training_text, config, marks_ends)
    transcript = Transcript.of(text, rules, tokenizer)
    frames = np.arange(size := len(transcript.tokens))
    path = TokenPath(frames, frames, np.zeros(size), np.ones(size), 0, 0)
    alignment = Alignment.along(path, transcript.tokens, tokenizer, 1, size)
    alignment = with_unspelled_words(alignment, transcript.unspelled, np.ones(100 * size), False)
    return alignment.as_written(text, rules)


@pytest.mark.parametrize(
    "tokens",
    [(TokenizerConfig("characters"),), (TokenizerConfig(), True), (TokenizerConfig("bpe"),)],
)
@pytest.mark.parametrize(
    ("text", "words", "unspelled"),
    [
        ("你好，世界 ok。", "你|好，|世|界|ok。", ""),
        ("[noise] สวัสดี <unk>", "ส|วั|ส|ดี", ""),
        ("你39好猫世界", "你|39|好|猫|世|界", "39|猫"),
        ("$3.50 & 7 ok — kö ok 9", "$3.50|&|7|ok|kö|ok|9", "$3.50|&|7|kö|9"),
    ],
)
def test_each_unit_has_its_own_time(tokens, text, words, unspelled):
    timed = aligned(text, ["你好世界 OK สวัสดี"] * 200, *tokens).words
    assert "|".join(word.word for word in timed) == words
    assert "|".join(word.word for word in timed if word.confidence is None) == unspelled
    assert all(word.start < word.end for word in timed)
    assert all(first.end <= second.start for first, second in pairwise(timed))


def test_a_text_that_the_head_cannot_spell_at_all_has_no_score():
    assert aligned("да нет", ["A B"], TokenizerConfig()).score is None


def test_unspelled_words_in_a_row_part_at_their_pause():
    tokens = (Token("<unk>", 1, 0, 0, 0, 2, None, 1),)
    alignment = Alignment(0, 0, (Word("⁇", 0, 2, None),), tokens)
    loudness = np.repeat([1, 0, 1], [60, 30, 110])
    words = with_unspelled_words(alignment, [["6", "7"]], loudness, False).words
    assert [(word.start, word.end) for word in words] == [(0, 0.6), (0.9, 2)]
