"""Finds where two long rows of words agree, though either may lack whole passages of the other.

Edit distance alone scatters a chapter's words over a whole book, since it costs nothing to. So, as
in patience diff, n-grams that occur once on each side are paired first, and the longest chain of
them in order splits the rest into small problems.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

_ORDERS = (6, 3, 2)  # of the n-grams, from the surest


class Match(NamedTuple):
    """`size` equal words, from these places in the two rows."""

    text: int
    hypothesis: int
    size: int


def matches(text: Sequence[str], hypothesis: Sequence[str]) -> list[Match]:
    """The stretches on which the words of `text` and of `hypothesis` agree, in order."""
    ids: dict[str, int] = {}
    rows = (tuple(ids.setdefault(word, len(ids)) for word in row) for row in (text, hypothesis))
    stretches: list[Match] = []
    for i, j in _pairs(next(rows), next(rows), 0, 0, _ORDERS):
        last = stretches[-1] if stretches else None
        if last and (last.text + last.size, last.hypothesis + last.size) == (i, j):
            stretches[-1] = Match(last.text, last.hypothesis, last.size + 1)
        else:
            stretches.append(Match(i, j, 1))
    return stretches


def _pairs(
    a: tuple[int, ...], b: tuple[int, ...], a_first: int, b_first: int, orders: tuple[int, ...]
) -> Iterator[tuple[int, int]]:
    """The places of the paired words, where `a` and `b` start at `a_first` and `b_first`."""
    if not a or not b:
        return
    if not orders:
        for i, j, size in Levenshtein.opcodes(a, b, score_hint=0).as_matching_blocks():
            yield from ((a_first + i + n, b_first + j + n) for n in range(size))
        return
    i = j = 0
    in_a, in_b = _unique(a, orders[0]), _unique(b, orders[0])
    for x, y in _longest_chain([(x, in_b[gram]) for gram, x in in_a.items() if gram in in_b]):
        if x < i or y < j:
            continue
        yield from _pairs(a[i:x], b[j:y], a_first + i, b_first + j, orders[1:])
        i, j = x, y
        while i < len(a) and j < len(b) and a[i] == b[j]:
            yield a_first + i, b_first + j
            i, j = i + 1, j + 1
    yield from _pairs(a[i:], b[j:], a_first + i, b_first + j, orders[1:])


def _unique(row: tuple[int, ...], order: int) -> dict[tuple[int, ...], int]:
    """The place of each n-gram that occurs once, in order."""
    places: dict[tuple[int, ...], int] = {}
    for place in range(len(row) - order + 1):
        gram = row[place : place + order]
        places[gram] = -1 if gram in places else place
    return {gram: place for gram, place in places.items() if place >= 0}


def _longest_chain(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most of `pairs` whose second places rise, as their first places all do."""
    ends: list[int] = []  # for each length, the pair that ends such a chain the soonest
    previous = []
    for number, (_, place) in enumerate(pairs):
        length = bisect_left(ends, place, key=lambda n: pairs[n][1])
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [number]
    chain, number = [], ends[-1] if ends else -1
    while number >= 0:
        chain.append(pairs[number])
        number = previous[number]
    return chain[::-1]
