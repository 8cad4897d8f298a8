"""From weights, which count within nested groups, to each corpus's share of the mix."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mctrain.errors import UserError, require, suggest
from mctrain.mixing.config import Weight

_LAST_SCHEDULED_EPOCH = 100_000


@dataclass(frozen=True)
class GroupConfig:
    weight: Weight = None  # among the other members of its own group, or of the whole mix
    temperature: float = 1.0  # for the shares of its members
    group: str | None = None

    def __post_init__(self) -> None:
        require(0 < self.temperature < math.inf, "temperature", "positive", self.temperature)


class _Member(NamedTuple):
    section: str  # corpora or groups
    name: str
    weight: Weight


@dataclass(frozen=True)
class Groups:
    settings: Mapping[str, GroupConfig] = field(default_factory=dict)
    of_corpus: Mapping[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        parents = {f"corpora.{name}": group for name, group in self.of_corpus.items()}
        parents |= {f"groups.{name}": group.group for name, group in self.settings.items()}
        for member, group in parents.items():
            if group is not None and group not in self.settings:
                hint = suggest(group, self.settings) if self.settings else ""
                raise UserError(
                    f"{member}.group is {group}, but there is no groups.{group}. {hint}".strip()
                )
        for name in self.settings:
            self.chain(name)
            if name not in parents.values():
                raise UserError(f"groups.{name} has no member. Set corpora.NAME.group={name}.")

    def chain(self, group: str | None) -> list[str]:
        """`group`, the group that it is in, and so on."""
        names: list[str] = []
        while group is not None:
            if group in names:
                raise UserError(f"groups.{group} is inside itself: {' in '.join([*names, group])}.")
            names.append(group)
            group = self.settings[group].group
        return names

    def is_trained(self, corpus: str, weight: Weight) -> bool:
        """Whether a corpus of this weight is ever drawn on."""
        above = [self.settings[name].weight for name in self.chain(self.of_corpus.get(corpus))]
        schedules = [w for w in (weight, *above) if w is not None]
        return bool(_table(schedules, _epochs(schedules)).all(axis=1).any()) if schedules else True

    def check(self, weights: Mapping[str, Weight]) -> None:
        """Refuse a weight that is not valid, or is missing beside another of its group."""
        for group in (None, *self.settings):
            members = self._members(group, weights)
            for section, name, weight in (
                members if any(m.weight is not None for m in members) else ()
            ):
                setting, knots = f"{section}.{name}.weight", _knots(weight)
                if weight is None:
                    who = f"member of {group or 'the mix'}" if self.settings else "corpus"
                    raise UserError(f"{setting} is missing. Give every {who} a weight, or none.")
                require(
                    all(0 <= w < math.inf for w in knots.values()), setting, "0 or more", weight
                )
                in_range = bool(knots) and all(0 <= e <= _LAST_SCHEDULED_EPOCH for e in knots)
                rule = f"a schedule over epochs 0 to {_LAST_SCHEDULED_EPOCH}"
                require(in_range, setting, rule, weight)

    def shares(
        self, weights: Mapping[str, Weight], sizes: np.ndarray, temperature: float
    ) -> np.ndarray:
        """(epochs, corpora), up to the last epoch in any schedule. A row of no weights is 0.

        Args:
            weights: Of each corpus, by name.
            sizes: Of each corpus. They stand in for the weights of members that have none.
            temperature: For the members of no group.
        """
        epochs = _epochs([*weights.values(), *(g.weight for g in self.settings.values())])
        one_hot = dict(zip(weights, np.eye(len(weights)), strict=True))

        def within(group: str | None, temperature: float) -> np.ndarray:
            if not (members := self._members(group, weights)):
                return np.zeros((epochs, len(weights)))
            parts = [
                within(name, self.settings[name].temperature)
                if section == "groups"
                else np.broadcast_to(one_hot[name], (epochs, len(weights)))
                for section, name, _ in members
            ]
            table = np.stack([(part > 0) @ sizes for part in parts], axis=1).astype(float)
            if members[0].weight is not None:
                table = (table > 0) * _table([member.weight for member in members], epochs)
            table = _divided(table, table.max(axis=1)) ** (1 / temperature)
            table = _divided(table, table.sum(axis=1))
            return np.sum([table[:, [n]] * part for n, part in enumerate(parts)], axis=0)

        return within(None, temperature)

    def _members(self, group: str | None, weights: Mapping[str, Weight]) -> list[_Member]:
        return [
            *(
                _Member("corpora", n, w)
                for n, w in weights.items()
                if self.of_corpus.get(n) == group
            ),
            *(_Member("groups", n, g.weight) for n, g in self.settings.items() if g.group == group),
        ]


def _divided(table: np.ndarray, by_row: np.ndarray) -> np.ndarray:
    return table / np.where(by_row > 0, by_row, 1)[:, None]


def _knots(weight: Weight) -> dict[int, float]:
    return dict(sorted(weight.items())) if isinstance(weight, dict) else {0: weight or 0.0}


def _epochs(weights: Sequence[Weight]) -> int:
    return 1 + max(max(_knots(weight)) for weight in weights)


def _table(weights: Sequence[Weight], epochs: int) -> np.ndarray:
    schedules = map(_knots, weights)
    return np.stack([np.interp(np.arange(epochs), [*s], [*s.values()]) for s in schedules], axis=1)
