"""Records the cuts that a run holds out, and finds them again in data that has changed."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mctrain.data.identity import (
    COPY_BITS,
    KEYS,
    among,
    combined,
    is_alike,
    labels,
    likenesses,
    lowest_among_copies,
    originals,
    stretches,
)
from mctrain.data.source import HeldCuts
from mctrain.errors import UserError
from mctrain.migrations import format_1_id_hash, scored_references

if TYPE_CHECKING:
    from mctrain.data.corpus import Corpus

MAX_SCORED = 5000  # cuts of a hold-out
UNRECORDED = (
    "this model is from before hold-outs were stored, so these are its held-out cuts only if the "
    "data is as it was"
)
_MIN_AGREEMENT = 0.9


def held_part(corpus: "Corpus", held: HeldCuts, limit: int | None) -> "Corpus":
    """The first `limit` of the `held` cuts that a corpus for evaluation still has."""
    rows = locate(corpus, held)
    if not len(rows := rows[rows >= 0]):
        raise none_left(corpus, held)
    held = replace(held, lost=held.total - len(rows))
    where = corpus.where and replace(corpus.where, held=held)
    return replace(corpus, rows=rows[:limit], where=where)


def none_left(corpus: "Corpus", held: HeldCuts) -> UserError:
    sources = " or ".join(str(index.source) for index in corpus.indexes)
    return UserError(
        f"none of the {held.total:,} cuts that were held out of {corpus.name} is still in "
        f"{sources} and unseen in training. Put the data back as it was, or use another set."
    )


def record(corpus: "Corpus", rows: np.ndarray, share: float, doubt: str | None = None) -> HeldCuts:
    """The record of holding out `rows`, in this order. The other rows in use are trained on."""
    keys, others = corpus.keys(rows), corpus.without(rows)
    is_shared, held_labels = np.zeros(len(rows), bool), labels(keys)
    ordered = np.sort(held_labels)
    for _, chunk in others.key_chunks():
        trained = labels(chunk)
        is_shared |= np.isin(held_labels, trained[among(trained, ordered)])
    return HeldCuts(keys.tobytes(), (~is_shared).tobytes(), share, len(rows), doubt=doubt)


def keys_of(held: HeldCuts) -> np.ndarray:
    return np.frombuffer(held.keys, KEYS)


def narrowed(held: HeldCuts, is_kept: np.ndarray) -> HeldCuts:
    """`held` with only some of its cuts. The rest count as lost."""
    distinct = np.frombuffer(held.has_distinct_label, bool)[is_kept].tobytes()
    lost = held.total - int(is_kept.sum())
    return replace(
        held, keys=keys_of(held)[is_kept].tobytes(), has_distinct_label=distinct, lost=lost
    )


def locate(corpus: "Corpus", held: HeldCuts) -> np.ndarray:
    """The row of each held cut in `corpus`, or -1.

    No one key is trusted: a file may move, a text be corrected, and an id pass to another cut. A
    row is the held cut if two of its audio, its label and its id agree, or if its label does and
    no cut in training had that label.
    """
    wanted = keys_of(held)
    ids, wanted_labels = np.sort(wanted["id"]), np.sort(labels(wanted))
    rows = corpus.rows_where(lambda k: among(k["id"], ids) | among(labels(k), wanted_labels))
    keys, places = corpus.keys(rows), np.full(len(wanted), -1)

    def match(
        *parts: Callable[[np.ndarray], np.ndarray], allowed: np.ndarray | bool = True
    ) -> None:
        mine, theirs = (combined(*(part(k) for part in parts)) for k in (wanted, keys))
        open_mine = np.flatnonzero((places < 0) & allowed)
        open_theirs = np.setdiff1d(np.arange(len(keys)), places)
        pair = _numbered(mine[open_mine]), _numbered(theirs[open_theirs])
        _, here, there = np.intersect1d(*pair, return_indices=True)
        places[open_mine[here]] = open_theirs[there]

    match(stretches, labels, _ids)
    match(stretches, labels)
    match(labels, allowed=np.frombuffer(held.has_distinct_label, bool))
    match(stretches, _ids)
    if _ids_hold(wanted, keys, places):
        match(labels, _ids)
    return np.r_[rows, -1][places]


def _ids(keys: np.ndarray) -> np.ndarray:
    return keys["id"]


def _numbered(hashes: np.ndarray) -> np.ndarray:
    """Distinct hashes, so that twins pair off one to one."""
    order = np.argsort(hashes, kind="stable")
    ordered, turn = hashes[order], np.empty(len(hashes), np.int64)
    turn[order] = np.arange(len(hashes)) - np.searchsorted(ordered, ordered)
    return combined(hashes, turn)


def _ids_hold(wanted: np.ndarray, keys: np.ndarray, places: np.ndarray) -> bool:
    """Whether ids still name the cuts that they did, and were not dealt out afresh."""
    is_present, is_placed = np.isin(wanted["id"], keys["id"]), places >= 0
    if (is_present[is_placed] & (wanted["id"][is_placed] != keys["id"][places[is_placed]])).any():
        return False
    before, now = (combined(k["id"], labels(k)) for k in (wanted, keys))
    agrees = np.isin(before, now) | is_placed
    return bool(agrees[is_present].sum() >= _MIN_AGREEMENT * is_present.sum())


def copies_within(corpus: "Corpus", held: np.ndarray) -> np.ndarray:
    """The rows that are copies of any of `held`, which are keys of cuts of the same corpus."""
    ids, audio = np.sort(originals(held)), np.sort(held["audio"])
    rows = corpus.rows_where(lambda k: among(originals(k), ids) | among(k["audio"], audio))
    keys = np.concatenate([held, corpus.keys(rows)])
    return rows[lowest_among_copies(keys, np.arange(len(keys)))[len(held) :] < len(held)]


def copies_elsewhere(corpus: "Corpus", held: np.ndarray) -> np.ndarray:
    """The rows that are copies of any of `held`, whatever corpus those keys are from."""
    ordered = np.sort(likenesses(held), axis=None)
    return corpus.rows_where(lambda keys: is_alike(keys, ordered))


def has_copy_in(corpus: "Corpus", held: np.ndarray) -> np.ndarray:
    """For each of the keys `held`, whether a row in use is a copy of it."""
    copies = corpus.keys(copies_elsewhere(corpus, held))
    return is_alike(held, np.sort(likenesses(copies), axis=None))


def unrecorded(corpus: "Corpus", share: float, model: Path | None) -> HeldCuts:
    """What a run held out that stored only its share. `model`'s folder may list what it scored."""
    lots = format_1_lots(corpus)[corpus.rows]
    last = math.ceil(share * len(lots)) - 1
    is_held = lots <= np.partition(lots, last)[last] | COPY_BITS
    rows, lost = corpus.rows[is_held][np.argsort(lots[is_held], kind="stable")], 0
    doubt: str | None = UNRECORDED
    if scored := scored_references(model, corpus.name) if model else {}:
        listed = np.isin(lots, np.array(list(map(format_1_id_hash, scored)), np.uint64))
        named = corpus.rows[listed][np.argsort(lots[listed], kind="stable")]
        agrees = np.array(
            [_letters(u.text) == _letters(scored.get(u.cut.id, "")) for u in corpus.each(named)],
            bool,
        )
        is_unchanged = np.array_equal(named, rows) and agrees.mean() >= _MIN_AGREEMENT
        rows, doubt = rows if is_unchanged else named[agrees], None
        lost = max(0, len(scored) - len(rows))
    if copied := int(has_copy_in(corpus.without(rows), corpus.keys(rows)).sum()):
        doubt = f"{copied:,} of these cuts had a copy in training"
    return replace(record(corpus, rows, share, doubt), total=len(rows) + lost, lost=lost)


def format_1_lots(corpus: "Corpus") -> np.ndarray:
    """For each row, the hash of its id that versions up to 0.2.0 used."""
    ids = (name for index in corpus.indexes for name in index.ids())
    return np.fromiter(map(format_1_id_hash, ids), np.uint64)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.upper().casefold()))
