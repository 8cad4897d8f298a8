import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mctrain.text.units import join_units, split_units


@pytest.mark.parametrize(
    ("text", "units"),
    [
        ("a T-shirt, please", "a|T-shirt,|please"),
        ("我用 iPhone12拍的", "我|用|iPhone12|拍|的"),
        ("他说：“你好，OK？”", "他|说：|“你|好，|OK？”"),
        ("コーヒーを飲む人々", "コ|ー|ヒ|ー|を|飲|む|人|々"),
        ("ｶﾞｽ 二〇二五年 𠮷野", "ｶﾞ|ｽ|二|〇|二|五|年|𠮷|野"),
        ("สวัสดีครับ ๒๕", "ส|วั|ส|ดี|ค|รั|บ|๒๕"),
        ("ສະບາຍດີ", "ສ|ະ|ບ|າ|ຍ|ດີ"),
        ("안녕하세요 세계", "안녕하세요|세계"),
        ("नमस्ते दुनिया mʼbo 好", "नमस्ते|दुनिया|mʼbo|好"),
    ],
)
def test_a_character_is_a_unit_only_in_a_script_without_spaces(text, units):
    assert split_units(text) == units.split("|")


@settings(derandomize=True, max_examples=300)
@given(st.text("你好ーสั aé1,。(“'\u200d\u3000\x1c\n"))
def test_units_hold_all_but_the_white_space(text):
    assert "".join(split_units(text)) == "".join(text.split())


def test_joining_puts_no_space_inside_a_script_that_has_none():
    assert join_units(["你", "好，", "世", "OK", "THEN", "ดี"]) == "你好，世 OK THEN ดี"
