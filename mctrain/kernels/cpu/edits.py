"""Pairs two texts' words as NIST's sclite does. Libraries settle its ties in other ways."""

from itertools import pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein

from mctrain.kernels.cpu.launch import serial

_SUBSTITUTION_COST, _GAP_COST = 4, 3
_PAIRED, _INSERTED, _DELETED = range(3)  # which is also the order in which they win a tie
_MAX_CELLS = 2**22  # of a table of moves
_BLOCKS = 32  # into which a longer reference is cut
# One integer holds a cell's cost, its move and a column, so that `min` chooses all three.
_COST, _MOVE, _UNREACHED = 2**32, 2**30, 2**62


def word_pairs(reference: np.ndarray, hypothesis: np.ndarray) -> np.ndarray:
    """(pairs, 2): a place in each of the two rows of word ids, or -1 for a missing word.

    Memory is linear in the words: long texts are cut where the best path crosses a few rows of the
    table, as in Hirschberg's algorithm, and give the pairs that the whole table would.
    """
    if len(reference) <= _BLOCKS or len(reference) * len(hypothesis) <= _MAX_CELLS:
        return _traced_pairs(reference, hypothesis)
    edits = Levenshtein.distance(reference.tolist(), hypothesis.tolist(), score_hint=0)
    rows = np.linspace(0, len(reference), _BLOCKS + 1).astype(np.int64)
    columns = _crossings(reference, hypothesis, rows, edits * _SUBSTITUTION_COST // _GAP_COST)
    blocks = []
    for (top, left), (bottom, right) in pairwise(zip(rows, columns, strict=True)):
        pairs = word_pairs(reference[top:bottom], hypothesis[left:right])
        blocks.append(np.where(pairs < 0, -1, pairs + np.array([top, left])))
    return np.concatenate(blocks)


@serial
def _traced_pairs(reference: np.ndarray, hypothesis: np.ndarray) -> np.ndarray:
    moves = np.full((len(reference) + 1, len(hypothesis) + 1), _INSERTED, np.uint8)
    costs = _GAP_COST * np.arange(len(hypothesis) + 1)
    for i in range(1, len(reference) + 1):
        diagonal, costs[0], moves[i, 0] = costs[0], _GAP_COST * i, _DELETED
        for j in range(1, len(hypothesis) + 1):
            paired = diagonal + _SUBSTITUTION_COST * (reference[i - 1] != hypothesis[j - 1])
            inserted, deleted, diagonal = costs[j - 1] + _GAP_COST, costs[j] + _GAP_COST, costs[j]
            costs[j] = best = min(paired, inserted, deleted)
            moves[i, j] = _PAIRED if best == paired else _INSERTED if best == inserted else _DELETED
    i, j = len(reference), len(hypothesis)
    pairs, place = np.empty((i + j, 2), np.int64), i + j
    while i or j:
        move, place = moves[i, j], place - 1
        i, j = i - (move != _INSERTED), j - (move != _DELETED)
        pairs[place] = -1 if move == _INSERTED else i, -1 if move == _DELETED else j
    return pairs[place:]


@serial
def _crossings(
    reference: np.ndarray, hypothesis: np.ndarray, rows: np.ndarray, max_gaps: int
) -> np.ndarray:
    """The column at which the best path leaves each of `rows`. It has at most `max_gaps` gaps.

    Each cell carries the column at which its own best path left the last of those rows.
    """
    width, surplus = len(hypothesis), len(hypothesis) - len(reference)
    slack = (max_gaps - abs(surplus)) // 2
    lowest, highest = min(surplus, 0) - slack, max(surplus, 0) + slack  # of column less row
    cells = _GAP_COST * _COST * np.arange(width + 1)
    cells[highest + 1 :] = _UNREACHED
    origins = np.empty((len(rows) - 1, width + 1), np.int32)
    for block in range(len(rows) - 1):
        for i in range(rows[block] + 1, rows[block + 1] + 1):
            first, last, word = max(i + lowest, 1), min(i + highest, width), reference[i - 1]
            diagonal = cells[first - 1]
            left = diagonal + _GAP_COST * _COST if i + lowest <= 0 else _UNREACHED
            cells[first - 1] = left
            row, words = cells[first : last + 1], hypothesis[first - 1 : last]
            for j in range(len(row)):
                paired = diagonal + _SUBSTITUTION_COST * _COST * (word != words[j])
                diagonal = row[j]
                best = min(paired, diagonal + (_GAP_COST * _COST + _DELETED * _MOVE))
                best = min(best, left + (_GAP_COST * _COST + _INSERTED * _MOVE))
                row[j] = left = best & ~(_COST - _MOVE)
        for j in range(width + 1):
            origins[block, j] = cells[j] % _MOVE
            cells[j] += j - origins[block, j]
    columns = np.full(len(rows), width)
    for block in range(len(rows) - 2, -1, -1):
        columns[block] = origins[block, columns[block + 1]]
    return columns
