"""Beam search against the exact score of every transcript, and its scorers against their rules."""

import math
from itertools import product

import numpy as np
import pytest
import torch

from mctrain.cli.search_options import search_options
from mctrain.decoding.beam import beam_search
from mctrain.decoding.scorers.hotwords import boosted_phrases
from mctrain.decoding.scorers.language_model import language_model
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.losses import rnnt_loss
from mctrain.models.ctc_output import CtcOutputSpec
from mctrain.models.head import Head, HeadSpec
from mctrain.models.transducer import TransducerSpec
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import TokenizerConfig, train_tokenizer

ARPA = """Made for a test.

\\data\\
ngram 1=6
ngram 2=3
ngram 3=1

\\1-grams:
-99\t<s>\t-0.3
-0.9\t</s>
-2.5\t<unk>
-0.5\ta\t-0.2
-0.8\tab\t-0.4
-1.1\tb

\\2-grams:
-0.2\t<s> a\t-0.1
-0.3\ta ab\t-0.6
-0.1\tab </s>

\\3-grams:
-0.05\t<s> a ab

\\end\\
"""

either_mark = pytest.mark.parametrize("head", [False, True], indirect=True, ids=["opens", "closes"])


@pytest.fixture
def head(request):
    """Its tokens are blank, unknown, the word mark, A and B."""
    torch.manual_seed(0)
    tokenizer = train_tokenizer(
        ["AB A"], TokenizerConfig("characters"), getattr(request, "param", False)
    )
    spec = HeadSpec(
        "x", TextRules(), tokenizer.model, TransducerSpec(8, 2), CtcOutputSpec("standard")
    )
    head = Head(spec, 6, 0.04).requires_grad_(False)
    for weights in head.parameters():
        torch.nn.init.normal_(weights, std=0.7)
    return head


def exact_score(output, encoded, tokens):
    targets, lengths = (
        torch.tensor([tokens]).long(),
        (torch.tensor([len(encoded)]), torch.tensor([len(tokens)])),
    )
    if not hasattr(output, "joiner"):
        return -torch.nn.functional.ctc_loss(
            output(encoded)[:, None], targets, *lengths, reduction="sum"
        ).item()
    predicted = output.predictor(output.predictor.contexts(targets))
    logits = output.join(output.encoder_projection(encoded)[None, :, None], predicted[:, None])
    return -rnnt_loss(logits, targets, *lengths, variant="modified").item()


def scored(scorer, tokens):
    state, total = torch.tensor([[scorer.start]]), 0
    for token in tokens:
        scores, states = scorer.step(state)
        total, state = total + scores[0, token], states[:, token, None]
    return float(total + scorer.final(state))


@pytest.mark.parametrize("name", ["transducer", "ctc"])
@pytest.mark.parametrize("chosen", [[], [0], [1], [2], [0, 1, 2]])
def test_a_beam_that_holds_everything_gives_each_transcript_its_exact_score(
    head, name, chosen, tmp_path
):
    (tmp_path / "lm.arpa").write_text(ARPA)
    (tmp_path / "text").write_text("ab a\nb b a")
    models = (language_model(tmp_path / file, head, 0.5, 0.2) for file in ("lm.arpa", "text"))
    scorers = [
        scorer
        for n, scorer in enumerate([boosted_phrases(["ab"], head, 1), *models])
        if n in chosen
    ]
    encoded, lengths, output = torch.randn(3, 4, 6), torch.tensor([2, 4, 0]), head.output(name)
    *beams, empty = beam_search(output, encoded, lengths, 125, 1, scorers)
    assert [tokens for tokens, _ in empty] == [[]]
    for beam, row, length in zip(beams, encoded, lengths.tolist(), strict=False):
        candidates = (tokens for n in range(length + 1) for tokens in product([2, 3, 4], repeat=n))
        expected = {
            t: exact_score(output, row[:length], t) + sum(scored(s, t) for s in scorers)
            for t in candidates
        }
        expected = {tokens: score for tokens, score in expected.items() if score > -math.inf}
        assert len(beam) == len(expected)
        assert {tuple(tokens): score for tokens, score in beam} == pytest.approx(expected, abs=1e-4)
        assert [score for _, score in beam] == sorted((score for _, score in beam), reverse=True)


@pytest.mark.parametrize("name", ["transducer", "ctc"])
def test_a_row_gets_the_same_n_best_in_any_batch(head, name):
    search = Search(head, SearchConfig(name, beam=4, n_best=3, phrases=["ba"]))
    encoded, lengths = torch.randn(4, 180, 6), torch.tensor([40, 180, 1, 79])
    for result, row, length in zip(search(encoded, lengths), encoded, lengths, strict=True):
        [alone] = search(row[None, :length], length[None])
        assert [h.tokens for h in (result, *result.alternatives)] == [
            h.tokens for h in (alone, *alone.alternatives)
        ]
        assert result.score == pytest.approx(alone.score, abs=1e-3)
        assert (
            len({h.text for h in (result, *result.alternatives)})
            == 1 + len(result.alternatives)
            <= 3
        )


def test_a_beam_of_one_is_greedy_search(head):
    encoded, lengths = torch.randn(3, 60, 6), torch.tensor([60, 7, 33])
    head.output().joiner.bias[1] = -100
    beams = beam_search(head.output(), encoded, lengths, 1, 1)
    assert [tuple(beam[0][0]) for beam in beams] == [
        h.tokens for h in Search(head, SearchConfig(beam=1))(encoded, lengths)
    ]


@either_mark
def test_each_whole_occurrence_of_a_phrase_earns_its_bonus(head):
    phrases, rng = ["a", "a ab", "ab a b", "b b"], np.random.default_rng(0)
    scorer = boosted_phrases(phrases, head, 2)
    for _ in range(200):
        words = rng.choice(["A", "B", "AB", "BA"], rng.integers(7)).tolist()
        spans = (
            " ".join(words[i:j]) for i in range(len(words)) for j in range(i + 1, len(words) + 1)
        )
        expected = sum(2 * (len(span) + 1) for span in spans if span.lower() in phrases)
        assert scored(scorer, head.tokenizer.encode(" ".join(words))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "log10"),
    [
        ("A AB", -0.2 - 0.05 - 0.6 - 0.1),
        ("B", -0.3 - 1.1 - 0.9),
        ("A BA", -0.2 - 0.1 - 0.2 - 2.5 - 0.9),
        ("", -0.3 - 0.9),
    ],
)
@either_mark
def test_a_model_of_words_backs_off_as_arpa_says(head, tmp_path, text, log10):
    (tmp_path / "lm").write_bytes(b"\xef\xbb\xbf" + ARPA.replace("\n", "\r\n").encode())
    result = scored(language_model(tmp_path / "lm", head, 1, 0), head.tokenizer.encode(text))
    assert result == pytest.approx(log10 * math.log(10), abs=1e-4)


def test_a_model_of_tokens_is_read_by_its_pieces(head, tmp_path):
    (tmp_path / "lm").write_text(
        ARPA.replace("\ta\t", "\t▁\t")
        .replace(" a", " ▁")
        .replace("\ta ", "\t▁ ")
        .replace("▁b", "A")
        .replace("ab", "A")
    )
    result = scored(language_model(tmp_path / "lm", head, 1, 0), head.tokenizer.encode("A"))
    assert result == pytest.approx(-0.95 * math.log(10), abs=1e-4)


def test_a_model_from_text_is_normalised_after_any_history_and_prefers_its_text(head, tmp_path):
    (tmp_path / "text").write_text("ab a, ab\n\nAB b\n" * 3 + "ba\n")
    scorer, rng = language_model(tmp_path / "text", head, 1, 0), np.random.default_rng(0)
    states = torch.full((50, 1), scorer.start)
    for _ in range(8):
        scores, following = scorer.step(states)
        totals = scores[:, 1:].exp().sum(1) + scorer.final(states[:, 0]).exp()
        assert totals.numpy() == pytest.approx(1, abs=1e-5)
        states = following.gather(1, torch.from_numpy(rng.integers(2, 5, (50, 1))))
    assert (
        scored(scorer, head.tokenizer.encode("AB B"))
        > scored(scorer, head.tokenizer.encode("B AB")) + 3
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARPA[:150], "not a whole ARPA|line 1"),
        (ARPA.replace("-0.8", "x"), "line 13"),
        (ARPA.replace("1=6", "1=999999999"), "Prune"),
    ],
)
def test_a_damaged_or_huge_model_is_refused(head, tmp_path, content, message):
    (tmp_path / "lm.arpa").write_text(content)
    with pytest.raises(UserError, match=message):
        language_model(tmp_path / "lm.arpa", head, 1, 0)


def test_a_model_is_read_again_only_when_its_file_changes(head, tmp_path):
    (path := tmp_path / "text").write_text("ab a")
    first = language_model(path, head, 1, 0)
    assert language_model(path, head, 1, 0) is first
    path.write_text("b b b b")
    tokens = head.tokenizer.encode("B B")
    assert scored(language_model(path, head, 1, 0), tokens) > scored(first, tokens)


@pytest.mark.parametrize(
    "content",
    [
        "Its lines look like this:\n\\1-grams:\nngram 9=9\n" + "A long preamble.\n" * 200 + ARPA,
        ARPA + "A note at the end.\n",
        ARPA.replace("-1.1\tb", "-1.1\tb\n-3\tb\xa0a\t-1\n-3\t\xa0\t0").replace("1=6", "1=8"),
        ARPA.replace("-1.1\tb", "-1.1\tb\n-3\t\u3000\n-3\t\xa0").replace("1=6", "1=8"),
    ],
    ids=["preamble", "postscript", "no-break space", "odd space at a line's end"],
)
def test_comments_and_odd_words_leave_a_model_as_it_was(head, tmp_path, content):
    (tmp_path / "lm").write_text(content, encoding="utf-8")
    result = scored(language_model(tmp_path / "lm", head, 1, 0), head.tokenizer.encode("B"))
    assert result == pytest.approx((-0.3 - 1.1 - 0.9) * math.log(10), abs=1e-4)


def test_what_a_head_cannot_spell_is_named_or_refused(head, tmp_path, capsys):
    boosted_phrases(["ab", "xyz", "?!"], head, 1)
    (tmp_path / "lm").write_text(ARPA.replace("\tb\n", "\tzoo\n"))
    language_model(tmp_path / "lm", head, 1, 0)
    said = capsys.readouterr().err
    assert all(name in said for name in ("'xyz'", "'?!'", "1 of the 3 words", "'zoo'"))
    with pytest.raises(UserError, match="cannot spell 'xyz'"):
        boosted_phrases(["xyz"], head, 1)
    (tmp_path / "text").write_text("some other language\n")
    with pytest.raises(UserError, match="text has few or no words"):
        language_model(tmp_path / "text", head, 1, 0)


@pytest.mark.parametrize(
    ("name", "needed"), [("lm_weight", "--lm"), ("token_bonus", "--lm"), ("boost", "--phrases")]
)
def test_a_setting_that_would_do_nothing_is_refused(name, needed):
    with pytest.raises(UserError, match=f"give {needed}"):
        SearchConfig(**{name: 0.7})
    command = search_options()(lambda search: None)
    typed = dict.fromkeys(vars(SearchConfig())) | {name: getattr(SearchConfig, name)}
    with pytest.raises(UserError, match=f"give {needed}"):
        command(**typed)
