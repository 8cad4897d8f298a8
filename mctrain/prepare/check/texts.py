"""Checks a set's transcripts: those with no words, their tags, and their digits."""

import re
from collections import Counter
from functools import cache

import numpy as np

from mctrain.config.schema import Config
from mctrain.data.corpus import Corpus
from mctrain.models.recognizer import ModelSpec
from mctrain.prepare.check.findings import Findings
from mctrain.text.tokenizer import Tokenizer

_WORD_WITH_DIGITS = re.compile(r"[^\W\d]*\d\w*")
_DIGIT = re.compile(r"\d")
_SHOWN = 5


def check_texts(
    corpus: Corpus, role: str, config: Config, spec: ModelSpec | None, findings: Findings
) -> None:
    """Without a `spec`, which a bad source prevents, no tokenizer is asked about digits."""
    name = config.head_of(corpus.name)
    head = next((head for head in spec.heads if head.name == name), None) if spec else None
    rules = head.text if head else config.head_configs()[name].text
    tokenizer = Tokenizer(head.tokenizer) if head else None

    @cache
    def is_unknown(digit: str) -> bool:
        return tokenizer is not None and tokenizer.unknown in tokenizer.encode(digit)

    is_empty, numbers, unspelt = [], Counter[str](), 0
    for text in map(rules, corpus.texts()):
        is_empty.append(not text)
        for word in _WORD_WITH_DIGITS.findall(text) if _DIGIT.search(text) else ():
            numbers[word] += 1
            unspelt += any(map(is_unknown, _DIGIT.findall(word)))
    empty = corpus.rows[np.array(is_empty)]
    findings.warn_of_rows("empty text", "its text has no words.", corpus, role, empty)
    subject = f"{corpus.name}'s {role} set"
    if tags := sum((index.tags for index in corpus.indexes), Counter()):
        message = f"{tags.total():,} tags were taken out of {subject}: {_commonest(tags)}."
        findings.warn("tags", message, corpus.name, role)
    if numbers:
        spelling = f" Head {name} cannot spell {unspelt:,} of them." if unspelt else ""
        message = (
            f"{numbers.total():,} words of {subject} have digits: {_commonest(numbers)}.{spelling} "
            "Numbers are not spelt out for you."
        )
        findings.warn("digits", message, corpus.name, role)


def _commonest(counts: Counter[str]) -> str:
    shown = [f"{name} ({count:,})" for name, count in counts.most_common(_SHOWN)]
    return ", ".join(shown + ["..."] * (len(counts) > _SHOWN))
