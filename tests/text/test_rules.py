import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
        ("Grüße, Welt.", "GRÜSSE WELT"),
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
