from dataclasses import replace

import numpy as np
import pytest
import torch

from mctrain.decoding.hypothesis import Hypothesis, Word
from mctrain.inference.alignment.result import Alignment
from mctrain.inference.long_form import joined, own_words
from mctrain.inference.segments import Segment
from mctrain.inference.subtitles import subtitles
from mctrain.lattice import TokenPath
from mctrain.text.tokenizer import TokenizerConfig, train_tokenizer


def decoded(segment, text, tokenizer, first_second):
    """A perfect model's result for a segment, in which each character takes a second."""
    ids = tokenizer.encode(text)
    frames = np.arange(len(ids)) + first_second - (tokenizer.closing_mark is None)
    path = TokenPath(frames, frames, np.zeros(len(ids)), np.ones(len(ids)), 0, 0)
    alignment = Alignment.along(path, ids, tokenizer, 1, 99)
    return own_words(segment, Hypothesis(text, tuple(ids)), alignment, tokenizer)


@pytest.mark.parametrize("marks_ends", [False, True])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("AB CD EF GH IJ K", ["AB", "CD", "EF", "GH", "IJ", "K"]),
        ("一二三四五六七八九十百千万上中下", list("一二三四五六七八九十百千万上中下")),
    ],
)
def test_overlapping_segments_give_each_word_once(marks_ends, text, words):
    tokenizer = train_tokenizer([text], TokenizerConfig("characters"), marks_ends)
    first, second = Segment(torch.zeros(0), 0, 0, 920), Segment(torch.zeros(0), 300, 920, None)
    parts = [decoded(first, text[:14], tokenizer, 1), decoded(second, text[3:], tokenizer, 1)]
    whole = joined(parts, tokenizer)
    assert whole.text == text
    assert [word.word for word in whole.words] == words


def test_subtitles_put_no_spaces_inside_a_script_that_has_none():
    words = [Word(text, n, n + 1, 1) for n, text in enumerate(["你", "好", "OK", "THEN"])]
    assert subtitles(words, vtt=False).split("\n")[2] == "你好 OK THEN"


def test_a_segment_that_lacks_its_last_mark_does_not_run_into_the_next():
    tokenizer = train_tokenizer(["A B"], TokenizerConfig(), marks_ends=True)
    parts = [
        Hypothesis("", tuple(tokenizer.encode(text)[:-1]), words=(Word(text, n, n + 1, 1),))
        for n, text in enumerate("AB")
    ]
    assert joined(parts, tokenizer).text == "A B"


def test_long_audio_gets_the_best_combinations_of_its_segments_lists():
    tokenizer = train_tokenizer(["A B C D E F"], TokenizerConfig("characters"))

    def listed(scores):
        best, *others = (Hypothesis(t, tuple(tokenizer.encode(t)), s) for t, s in scores.items())
        return replace(best, alternatives=tuple(others))

    lists = [{"A": -1, "B": -2, "C": -9}, {"D": 0, "E": -1.5, "F": -4}]
    whole = joined(list(map(listed, lists)), tokenizer)
    ranked = [(h.text, h.score) for h in (whole, *whole.alternatives)]
    assert ranked == [("A D", -1), ("B D", -2), ("A E", -2.5)]


def test_a_cue_of_chinese_is_as_wide_as_one_of_english():
    words = [Word("好", n / 10, (n + 1) / 10, 1) for n in range(30)]
    assert subtitles(words, vtt=False).split("\n")[2] == "好" * 21
