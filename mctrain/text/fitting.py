"""Chooses the text rules under which a corpus suits the tokenizer of a trained head."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace
from statistics import fmean

from mctrain.text.rules import TextRules

_SENTENCE_MARK = re.compile(r"[,.?!。，、？！؟،।]")
_MIN_STYLED_SHARE = 0.2  # of the transcripts, for case or punctuation to be worth learning
_MAX_UPPER_SHARE = 0.1
_MAX_FOREIGN_SHARE = 0.02  # of the letters


def can_spell(texts: Sequence[str], alphabet: Set[str]) -> bool:
    """Whether `alphabet` has nearly all the letters of `texts`, in one case or the other."""
    counts = Counter(filter(str.isalpha, unicodedata.normalize("NFKC", "".join(texts))))
    foreign = sum(n for c, n in counts.items() if not alphabet & {c, c.lower(), c.upper()})
    return foreign <= _MAX_FOREIGN_SHARE * counts.total()


def fitted_rules(texts: Sequence[str], head: TextRules) -> TextRules:
    """The rules of `head`, without the case or the punctuation that `texts` do not have.

    Text of one case becomes lower case. In upper case a cased tokenizer would spell each word
    letter by letter, in tokens that the head has hardly seen.
    """
    is_mixed = fmean(text.lower() != text != text.upper() for text in texts) >= _MIN_STYLED_SHARE
    is_cased = is_mixed and fmean(text.isupper() for text in texts) <= _MAX_UPPER_SHARE
    if head.case == "keep" and not is_cased:
        head = replace(head, case="lower")
    if fmean(bool(_SENTENCE_MARK.search(text)) for text in texts) < _MIN_STYLED_SHARE:
        head = replace(head, punctuation="drop")
    return head


def unwritable_marks(texts: Sequence[str], rules: TextRules, alphabet: Set[str]) -> str:
    """The punctuation and symbols that `rules` leave in `texts`, and that `alphabet` lacks."""
    marks = {c for c in set().union(*map(rules, texts)) if unicodedata.category(c)[0] in "PS"}
    return "".join(sorted(c for c in marks if not alphabet >= {*unicodedata.normalize("NFKC", c)}))
