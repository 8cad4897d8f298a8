import io
import re
from pydoc_data.topics import topics

import numpy as np
import pytest
from sentencepiece import SentencePieceTrainer

from mctrain.export.tokens import hotword_vocabulary
from mctrain.text.tokenizer import Tokenizer, TokenizerConfig, train_tokenizer

WORDS = re.findall("[A-Z]+", " ".join(topics.values()).upper())


def best_split(word, scores):
    """The pieces with the highest total, in float32, as sherpa-onnx splits a hotword."""
    best = {len(word): (np.float32(0), [])}
    for start in reversed(range(len(word))):
        ends = (end for end in range(start + 1, len(word) + 1) if word[start:end] in scores)
        best[start] = max(
            (scores[word[start:end]] + best[end][0], [word[start:end], *best[end][1]])
            for end in ends
        )
    return best[0][1]


def unigram():
    SentencePieceTrainer.train(
        sentence_iterator=iter(set(WORDS)),
        model_writer=(model := io.BytesIO()),
        vocab_size=200,
        minloglevel=2,
    )
    return Tokenizer(model.getvalue())


@pytest.mark.parametrize("make", [lambda: train_tokenizer(WORDS, TokenizerConfig("bpe")), unigram])
def test_hotwords_split_as_the_tokenizer_splits_them(make):
    tokenizer = make()
    scores = {p: np.float32(s) for p, s in map(str.split, hotword_vocabulary(tokenizer))}
    agreed = [
        best_split(f"▁{word}", scores) == [tokenizer.pieces[n] for n in tokenizer.encode(word)]
        for word in set(WORDS)
    ]
    assert np.mean(agreed) > 0.99
