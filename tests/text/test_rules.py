import sys
import unicodedata
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mctrain.errors import UserError
from mctrain.text.rules import TextRules


@pytest.mark.parametrize(
    ("written", "normal"),
    [
        ("Hello,  world!\r\n", "HELLO WORLD"),
        ("a T-shirt", "A T SHIRT"),
        ("don’t", "DON'T"),
        ("the girls' day", "THE GIRLS' DAY"),
        ("get 'em", "GET 'EM"),
        ("'Don't go,' he said", "DON'T GO HE SAID"),
        ("she said ‘no’ twice", "SHE SAID NO TWICE"),
        ("a ' b '' c", "A B C"),
        ("Grüße, Welt.", "GRÜẞE WELT"),
        ("cafe\u0301", "CAFÉ"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("สวัสดีครับ", "สวัสดีครับ"),
        ("你好，世界。", "你好 世界"),
        ("می\u200cخواهم", "می\u200cخواهم"),
        ("\ufeffsoft\u00adly", "SOFTLY"),
        ("<unk> <blk>", "UNK BLK"),
    ],
)
def test_default_rules(written, normal):
    assert TextRules()(written) == normal


def test_case_and_punctuation_can_be_kept():
    assert TextRules(case="keep", punctuation="keep")(" Hi,\tBob! ") == "Hi, Bob!"
    assert TextRules(case="lower")("Hi, Bob!") == "hi bob"


@settings(derandomize=True, max_examples=300)
@given(st.text())
def test_no_letter_or_digit_is_lost(text):
    def letters(string):
        decomposed = unicodedata.normalize("NFD", string)
        return [c for c in decomposed if unicodedata.category(c)[0] in "LN"]

    normal = TextRules(case="keep")(text)
    assert letters(normal) == letters(text)
    assert unicodedata.is_normalized("NFC", normal)


@pytest.mark.parametrize("case", ["upper", "lower"])
@pytest.mark.parametrize("language", [None, "tr"])
def test_casing_merges_no_two_words_and_parts_no_one(case, language):
    rules = TextRules(case=case, language=language)
    for first, second in [("sınır", "sinir"), ("Maße", "Masse"), ("ᾳ", "αι")]:
        assert rules(first) != rules(second)
    for spellings in ["İzmir izmir İZMİR I\u0307zmir i\u0307zmir", "Maße MAẞE", "οδός ΟΔΌΣ"]:
        assert len(set(rules(spellings).split())) == 1


def test_no_two_small_letters_of_any_script_share_a_capital():
    rules, letters = TextRules(), defaultdict(set)
    for char in filter(str.islower, map(chr, range(sys.maxunicode + 1))):
        letters[rules(char)].add(unicodedata.normalize("NFKC", char))
    assert [group for capital, group in letters.items() if capital and len(group) > 1] == [
        {"σ", "ς"}
    ]


def test_turkic_casing_is_chosen_from_the_text_unless_a_language_is_set():
    turkish, english = ["Işık sınırı geçti"] * 5, ["It is in İzmir"] + ["this is it"] * 9
    rules = TextRules().resolved([english, turkish])
    assert (rules.language, rules("Işık ışık bir")) == ("tr", "IŞIK IŞIK BİR")
    assert TextRules().resolved([["İSTANBUL BİR ŞEHİR"]]).language == "tr"
    assert TextRules().resolved([english])("It it") == "IT IT"
    assert TextRules(language="en").resolved([turkish]).language == "en"
    assert TextRules(case="lower", language="az-Latn")("IŞIK") == "ışık"
    with pytest.raises(UserError, match="a code such as tr"):
        TextRules(language="Turkish")


def test_merged_letters_are_the_rules_of_older_checkpoints():
    rules = TextRules(merge_letters=True).resolved([["sınır"]])
    assert rules("Maße sınır İzmir") == "MASSE SINIR İZMIR"
    assert TextRules(case="lower", merge_letters=True)("İzmir") == "i\u0307zmir"
