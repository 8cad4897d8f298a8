"""Splits a run's corpora into cuts to train on and cuts to hold out, as its earlier steps did."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from mctrain.config.schema import Config
from mctrain.data import held_cuts
from mctrain.data.corpus import Corpus
from mctrain.data.held_cuts import keys_of
from mctrain.data.identity import is_alike, likenesses, lowest_among_copies, originals
from mctrain.data.source import EvaluationSet, HeldCuts
from mctrain.errors import UserError
from mctrain.models.checkpoint import Checkpoint

_MAX_TRAINED_HASHES = 2**16
_LAST = np.iinfo(np.uint64).max


@dataclass(frozen=True)
class Split:
    """What a checkpoint keeps of its data."""

    held: dict[str, HeldCuts] = field(default_factory=dict)  # by corpus
    # The lowest `likenesses` of all that it and its ancestors trained on. So it knows each cut of
    # a small corpus, and enough of a large one to recognise that corpus.
    trained: bytes = b""

    def stored(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)

    def with_trained(self, corpora: Iterable[Corpus]) -> Self:
        lowest = np.frombuffer(self.trained, np.uint64)
        for _, keys in (chunk for corpus in corpora for chunk in corpus.key_chunks()):
            limit = lowest[-1] if len(lowest) == _MAX_TRAINED_HASHES else _LAST
            hashes = likenesses(keys)
            lowest = np.union1d(lowest, hashes[hashes < limit])[:_MAX_TRAINED_HASHES]
        return replace(self, trained=lowest.tobytes())

    def may_have_trained_on(self, keys: np.ndarray) -> np.ndarray:
        lowest = np.frombuffer(self.trained, np.uint64)
        is_known = is_alike(keys, lowest)
        if len(lowest) == _MAX_TRAINED_HASHES and is_known.any():
            return is_known | (likenesses(keys).max(axis=0) > lowest[-1])
        return is_known


@dataclass(frozen=True)
class HoldOuts:
    """A run's corpora, less what it holds out."""

    training: dict[str, Corpus]
    split: Split
    inherited: dict[str, EvaluationSet]  # the sets of the model that the run started from
    notes: list[str]

    def confirmed(self, names: Collection[str]) -> Self:
        """With the corpora of these `names` known to be as they were in an older run."""
        held = {
            name: replace(cuts, doubt=None)
            for name, cuts in self.split.held.items()
            if name in names and cuts.doubt == held_cuts.UNRECORDED
        }
        return replace(self, split=replace(self.split, held=self.split.held | held))

    def describe(self) -> Iterator[str]:
        yield from self.notes
        for name, cuts in self.split.held.items():
            if cuts.lost:
                yield (
                    f"{name}: {cuts.lost:,} of its {cuts.total:,} held-out cuts can no longer be "
                    "found. No others take their place"
                )
            if cuts.doubt:
                yield f"{name}: its hold-out may have been trained on: {cuts.doubt}"


def hold_out(
    config: Config, corpora: Mapping[str, Corpus], earlier: Checkpoint | None, is_resumed: bool
) -> HoldOuts:
    """Hold out what `config` asks for, but never a cut that `earlier` was trained on.

    Args:
        config: The run's settings.
        corpora: All of each corpus's training sources.
        earlier: The checkpoint that the run resumes or starts from.
        is_resumed: Which of the two it is.
    """
    shares = {n: s.hold_out for n, s in config.validation_sets().items() if s.hold_out}
    inherited = _inherited_sets(config, earlier, is_resumed)
    before = _earlier_split(config, corpora, earlier, is_resumed, inherited)
    training, held, notes = dict(corpora), {}, list[str]()
    for name, share in shares.items():
        corpus, stored = corpora[name], before.held.get(name)
        if is_resumed and stored and stored.share == share:
            rows, held[name] = _as_before(corpus, stored)
        else:
            rows, held[name] = _choose(corpus, share, before, notes)
        if not held[name].doubt:
            rows = np.r_[rows, held_cuts.copies_within(corpus, corpus.keys(rows))]
        training[name] = corpus.without(rows)
    _remove_from_other_corpora(training, held, notes)
    for name in shares:
        if not len(training[name].rows):
            raise UserError(f"holding out {shares[name]:.0%} of {name} leaves nothing to train on.")
    trained = [corpus for name, corpus in training.items() if config.is_trained(name)]
    inherited = {name: _still_unseen(where, trained) for name, where in inherited.items()}
    return HoldOuts(training, replace(before, held=held).with_trained(trained), inherited, notes)


def _as_before(corpus: Corpus, stored: HeldCuts) -> tuple[np.ndarray, HeldCuts]:
    """A cut that is not found may be trained on under another name, so it is never held again."""
    places = held_cuts.locate(corpus, stored)
    if not len(rows := places[places >= 0]):
        raise held_cuts.none_left(corpus, stored)
    kept, now = (
        held_cuts.narrowed(stored, places >= 0),
        held_cuts.record(corpus, rows, stored.share),
    )
    distinct = np.logical_and(*(np.frombuffer(h.has_distinct_label, bool) for h in (kept, now)))
    return rows, replace(kept, keys=now.keys, has_distinct_label=distinct.tobytes())


def _choose(
    corpus: Corpus, share: float, before: Split, notes: list[str]
) -> tuple[np.ndarray, HeldCuts]:
    """The cuts of the lowest lots, with their copies. What was held before comes first."""
    keys, count = corpus.keys(corpus.rows), math.ceil(share * len(corpus.rows))
    lots = lowest_among_copies(keys, originals(keys))
    was_held, doubt = np.zeros(len(keys), bool), None
    for stored in before.held.values():
        places = held_cuts.locate(corpus, stored)
        if 2 * (places >= 0).sum() > len(places) or stored is before.held.get(corpus.name):
            was_held |= np.isin(corpus.rows, places)
            doubt = doubt or (stored.doubt if (places >= 0).any() else None)
    is_seen = before.may_have_trained_on(keys) & ~was_held
    is_open = ~np.isin(lots, lots[is_seen]) | was_held
    if not is_open.any():
        is_open, doubt = ~is_open, "the model had been trained on this corpus before"
    elif is_open.sum() < count:
        notes.append(
            f"{corpus.name}: only {is_open.sum():,} cuts are held out, as the model has been "
            "trained on the rest"
        )
    places = np.flatnonzero(is_open)
    places = places[np.lexsort((keys["id"][places], lots[places], ~was_held[places]))]
    places = places[np.isin(lots[places], lots[places[:count]])]
    rows = corpus.rows[places]
    return rows, held_cuts.record(corpus, rows, share, doubt)


def _remove_from_other_corpora(
    training: dict[str, Corpus], held: Mapping[str, HeldCuts], notes: list[str]
) -> None:
    for owner, cuts in held.items():
        for name, corpus in training.items() if not cuts.doubt else ():
            if name != owner and len(rows := held_cuts.copies_elsewhere(corpus, keys_of(cuts))):
                if len(rows) == len(corpus.rows):
                    raise UserError(f"{name} has only cuts that {owner} holds out.")
                training[name] = corpus.without(rows)
                notes.append(f"{name}: {len(rows):,} cuts are left out, as {owner} holds them out")


def _inherited_sets(
    config: Config, earlier: Checkpoint | None, is_resumed: bool
) -> dict[str, EvaluationSet]:
    if not (earlier and config.init_from):
        return {}
    sets = msgspec.convert(earlier["evaluation_sets"], dict[str, EvaluationSet])
    if is_resumed:
        return {name: s for name, s in sets.items() if name not in config.final_sets()}
    return sets


def _still_unseen(where: EvaluationSet, trained: list[Corpus]) -> EvaluationSet:
    """An earlier model's hold-out, less the cuts that this run trains on."""
    for corpus in trained:
        if held := where.held:
            is_seen = held_cuts.has_copy_in(corpus, keys_of(held))
            where = replace(where, held=held_cuts.narrowed(held, ~is_seen))
    return where


def _earlier_split(
    config: Config,
    corpora: Mapping[str, Corpus],
    earlier: Checkpoint | None,
    is_resumed: bool,
    inherited: dict[str, EvaluationSet],
) -> Split:
    """Of a checkpoint that stored none, it is worked out, and is added to the `inherited` sets."""
    if not earlier:
        return Split()
    if "split" in earlier:
        return msgspec.convert(earlier["split"], Split)
    split, model = Split(), Path(config.run_dir if is_resumed else str(config.init_from))
    for name, where in (config.validation_sets() if is_resumed else inherited).items():
        if where.held:
            split.held[name] = where.held
        elif where.hold_out:
            with suppress(UserError):  # its data is gone, which the final scoring says
                has_moved = name in corpora and not all(s.exists for s in where.sources)
                is_ours = is_resumed or has_moved
                corpus = corpora[name] if is_ours else Corpus.open(name, where.sources, config.data)
                split.held[name] = held = held_cuts.unrecorded(corpus, where.hold_out, model)
                split = split.with_trained([corpus.without(held_cuts.locate(corpus, held))])
                if not is_resumed:
                    inherited[name] = replace(where, held=held)
    return split
