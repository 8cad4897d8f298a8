"""Phrases and language models count in units of text, whatever tokens spell them."""

import math

import numpy as np
import pytest

from mctrain.decoding.scorers.hotwords import boosted_phrases
from mctrain.decoding.scorers.language_model import language_model
from mctrain.models.head import Head, HeadSpec
from mctrain.models.transducer import TransducerSpec
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import TokenizerConfig, train_tokenizer
from mctrain.text.units import join_units, split_units
from tests.decoding.test_beam import scored

UNITS = ["北", "京", "の", "ว", "วั", "น", "AB", "A"]


def sentence(rng, most=7):
    """Random units, with a space wherever one is needed and in some other places."""
    text, previous = "", "北"
    for unit in rng.choice(UNITS, rng.integers(most)):
        text += " " * ((unit + previous).isascii() or rng.random() < 0.2) + unit
        previous = unit
    return text.strip()


@pytest.fixture(params=[("bpe", False), ("characters", False), ("characters", True)], ids=str)
def head(request):
    (kind, marks_ends), rng = request.param, np.random.default_rng(0)
    texts = [sentence(rng, 12) for _ in range(600)]
    tokenizer = train_tokenizer(texts, TokenizerConfig(kind, 45), marks_ends)
    assert kind != "bpe" or any(len(split_units(x.strip("▁"))) > 1 for x in tokenizer.pieces)
    return Head(HeadSpec("x", TextRules(), tokenizer.model, TransducerSpec(8, 2)), 6, 0.04)


def write_bigrams(path, symbols):
    """Write a model that has every bigram, and return their log-probabilities."""
    rng, histories, words = np.random.default_rng(1), ["<s>", *symbols], [*symbols, "</s>"]
    bigrams = {(a, b): round(-3 * rng.random(), 3) for a in histories for b in words}
    lines = ["\\data\\", f"ngram 1={len(words) + 1}", f"ngram 2={len(bigrams)}", "\\1-grams:"]
    lines += [f"{-1 - rng.random()}\t{word}\t-0.5" for word in ["<s>", *words]]
    lines += ["\\2-grams:", *(f"{score}\t{a} {b}" for (a, b), score in bigrams.items()), "\\end\\"]
    path.write_text("\n".join(lines), encoding="utf-8")
    return {pair: math.log(10) * score for pair, score in bigrams.items()}


def test_a_phrase_earns_its_bonus_wherever_its_units_occur(head):
    phrases, rng = ["北京", "京 の北", "ว", "วัน", "a", "のab"], np.random.default_rng(2)
    scorer, total = boosted_phrases(phrases, head, 2), 0
    rewards = {
        join_units(split_units(text)): 2 * len(head.tokenizer.encode(text))
        for text in map(head.rules, phrases)
    }
    for text in (sentence(rng) for _ in range(80)):
        units = split_units(text)
        spans = (units[i:j] for i in range(len(units)) for j in range(i + 1, len(units) + 1))
        expected = sum(rewards.get(join_units(span), 0) for span in spans)
        assert scored(scorer, head.tokenizer.encode(text)) == pytest.approx(expected, abs=1e-4)
        total += expected
    assert total > 100


@pytest.mark.parametrize("lone_marks", [False, True])
def test_a_model_of_characters_scores_each_unit(head, tmp_path, lone_marks):
    def symbols(text):
        return [x for u in split_units(text) for x in (u if lone_marks and u == "วั" else [u])]

    bigrams = write_bigrams(tmp_path / "lm", list(dict.fromkeys(symbols(" ".join(UNITS)))))
    scorer, rng = language_model(tmp_path / "lm", head, 0.5, 0.25), np.random.default_rng(3)
    for text in (sentence(rng) for _ in range(30)):
        tokens, units = head.tokenizer.encode(text), symbols(text)
        total = sum(map(bigrams.get, zip(["<s>", *units], [*units, "</s>"], strict=True)))
        assert scored(scorer, tokens) == pytest.approx(0.5 * total + 0.25 * len(tokens), abs=1e-4)


def test_a_model_from_text_prefers_its_text_with_spaces_or_without(head, tmp_path):
    (tmp_path / "text").write_text("北 京 の วัน\n" * 5 + "京\n", encoding="utf-8")
    scorer = language_model(tmp_path / "text", head, 1, 0)
    joined, spaced, other = (
        scored(scorer, head.tokenizer.encode(x)) for x in ("北京のวัน", "北京 の วัน", "京北のวัน")
    )
    assert joined == pytest.approx(spaced, abs=1e-4)
    assert joined > other + 3


def test_a_model_of_longer_words_needs_the_heads_spaces_and_says_so(head, tmp_path, capsys):
    bigrams = write_bigrams(tmp_path / "lm", ["北京", "วัน", "の"])
    scorer = language_model(tmp_path / "lm", head, 1, 0)
    expected = bigrams["<s>", "北京"] + bigrams["北京", "の"] + bigrams["の", "</s>"]
    assert scored(scorer, head.tokenizer.encode("北京 の")) == pytest.approx(expected, abs=1e-4)
    assert "words of several characters" in capsys.readouterr().err
