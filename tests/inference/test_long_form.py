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


def heard(segment, text, tokenizer, first_second):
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
def test_overlapping_pieces_give_each_word_once(marks_ends, text, words):
    tokenizer = train_tokenizer([text], TokenizerConfig("characters"), marks_ends)
    first, second = Segment(torch.zeros(0), 0, 0, 920), Segment(torch.zeros(0), 300, 920, None)
    parts = [heard(first, text[:14], tokenizer, 1), heard(second, text[3:], tokenizer, 1)]
    found = joined(parts, tokenizer)
    assert found.text == text
    assert [word.word for word in found.words] == words


def test_subtitles_put_no_spaces_inside_a_script_that_has_none():
    words = [Word(text, n, n + 1, 1) for n, text in enumerate(["你", "好", "OK", "THEN"])]
    assert subtitles(words, vtt=False).split("\n")[2] == "你好 OK THEN"


def test_a_piece_that_lacks_its_last_mark_does_not_run_into_the_next():
    tokenizer = train_tokenizer(["A B"], TokenizerConfig(), marks_ends=True)
    parts = [
        Hypothesis("", tuple(tokenizer.encode(text)[:-1]), words=(Word(text, n, n + 1, 1),))
        for n, text in enumerate("AB")
    ]
    assert joined(parts, tokenizer).text == "A B"
