from types import SimpleNamespace

import pytest

from mctrain.evaluation.scoring_rules import ScoringRules
from mctrain.text.rules import TextRules

CASED, OLD = TextRules(case="keep", punctuation="keep"), TextRules(merge_letters=True)


def rules_for(*heads, texts=(), unscored=()):
    return ScoringRules.of(
        SimpleNamespace(texts=lambda: texts, unscored_words=frozenset(unscored)), *heads
    )


@pytest.mark.parametrize("head", [TextRules(), CASED])
@pytest.mark.parametrize(
    ("reference", "hypothesis", "words"),
    [
        ("你好，世界。", "你好世界", 4),
        ("今天 天气 很好", "今天天 气很好", 6),
        ("今日は、コーヒーを飲む", "今日はコーヒーを飲む", 10),
        ("สวัสดี ครับ", "สวัสดีครับ", 7),
        ("HELLO WORLD", "Hello, world.", 2),
    ],
)
def test_a_perfect_result_has_no_errors(head, reference, hypothesis, words):
    score = rules_for(head).score(reference, head(hypothesis))
    assert (score.errors, score.words) == (0, words)


def test_a_cased_head_has_a_second_figure():
    rules = rules_for(CASED, unscored=["UM"])
    texts = "I SAW UM BOB THERE", "I saw, um, Rob there."
    assert (rules.score(*texts).wer, rules.score_as_written(*texts, CASED).wer) == (25, 75)


@pytest.mark.parametrize("head", [OLD, TextRules(case="lower", language="tr"), TextRules("NFKD")])
def test_an_uncased_head_is_scored_under_its_own_rules(head):
    assert rules_for(head, texts=["sınır"]).text == head


def test_a_cased_head_gets_turkic_casing_from_the_references():
    rules = rules_for(CASED, texts=["IŞIK BİR"])
    assert rules.score("IŞIK BİR SINIR", "Işık bir sinir").errors == 1


@pytest.mark.parametrize(
    "heads", [(OLD, TextRules()), (TextRules(language="tr"), OLD), (CASED, OLD), (OLD, CASED)]
)
def test_common_rules_charge_neither_head_for_its_conventions(heads):
    reference = "Die Maße, İzmir ﬁ sınır Işık bir"
    assert [rules_for(*heads).score(reference, head(reference)).errors for head in heads] == [0, 0]


def test_unscored_words_go_whole_and_in_any_case():
    rules = rules_for(TextRules(), unscored=["uh-huh", "Äh", "那个", "[noise]"])
    assert rules.units("Uh-huh, äh, uh noise 那个那里") == ["UH", "NOISE", "那", "里"]
    assert rules_for(TextRules()).units("er geht um") == ["ER", "GEHT", "UM"]
