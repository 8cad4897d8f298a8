"""Pairs two texts' words as NIST's sclite does. Libraries settle its ties in other ways."""

import numpy as np

from mctrain.kernels.cpu.launch import serial

_SUBSTITUTION_COST, _GAP_COST = 4, 3
_PAIRED, _INSERTED, _DELETED = range(3)  # which is also the order in which they win a tie


@serial
def word_pairs(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    """(pairs, 2): a place in each of the two, or -1 for a word that is missing there."""
    moves = np.full((len(expected) + 1, len(found) + 1), _INSERTED, np.uint8)
    costs = _GAP_COST * np.arange(len(found) + 1)
    for i in range(1, len(expected) + 1):
        diagonal, costs[0], moves[i, 0] = costs[0], _GAP_COST * i, _DELETED
        for j in range(1, len(found) + 1):
            paired = diagonal + _SUBSTITUTION_COST * (expected[i - 1] != found[j - 1])
            inserted, deleted, diagonal = costs[j - 1] + _GAP_COST, costs[j] + _GAP_COST, costs[j]
            costs[j] = best = min(paired, inserted, deleted)
            moves[i, j] = _PAIRED if best == paired else _INSERTED if best == inserted else _DELETED
    i, j = len(expected), len(found)
    pairs, place = np.empty((i + j, 2), np.int64), i + j
    while i or j:
        move, place = moves[i, j], place - 1
        i, j = i - (move != _INSERTED), j - (move != _DELETED)
        pairs[place] = -1 if move == _INSERTED else i, -1 if move == _DELETED else j
    return pairs[place:]
