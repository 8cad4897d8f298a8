"""From weights to how much of each corpus each epoch takes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from mctrain.errors import UserError, require, suggest
from mctrain.mixing.config import MixConfig, Weight
from mctrain.mixing.pool import Pool

_LAST_SCHEDULED_EPOCH = 100_000


def check_weights(weights: Mapping[str, Weight], config: MixConfig) -> None:
    """Refuse weights, and an end of the epoch, from which no mix follows."""
    if config.until not in (ends := ["total", "first", *weights]):
        raise UserError(f"mix.until is {config.until!r}. {suggest(config.until, ends)}")
    missing = [name for name, weight in weights.items() if weight is None]
    if len(missing) == len(weights):
        return
    if missing:
        raise UserError(
            f"corpora.{missing[0]}.weight is missing. Give every corpus a weight, or none."
        )
    for name, weight in weights.items():
        knots = _knots(weight)
        setting = f"corpora.{name}.weight"
        require(all(0 <= w < math.inf for w in knots.values()), setting, "0 or more", weight)
        in_range = bool(knots) and all(0 <= epoch <= _LAST_SCHEDULED_EPOCH for epoch in knots)
        require(in_range, setting, f"a schedule over epochs 0 to {_LAST_SCHEDULED_EPOCH}", weight)
    table = _weight_table(list(weights.values()))
    if not (live := table.any(axis=1)).all():
        raise UserError(f"every corpus has weight 0 in epoch {live.argmin()}. Raise a weight.")
    if _anchor(config) and not table[:, list(weights).index(config.until)].all():
        raise UserError(
            f"mix.until is {config.until}, so corpora.{config.until}.weight must stay above 0."
        )


def is_trained(weight: Weight) -> bool:
    """Whether a corpus of this weight is ever drawn on."""
    return weight is None or any(_knots(weight).values())


class Quotas:
    """Each epoch's share of each pool, and the passes over the pool that this takes."""

    def __init__(self, pools: Sequence[Pool], weights: Sequence[Weight], config: MixConfig) -> None:
        names = [pool.name for pool in pools]
        check_weights(dict(zip(names, weights, strict=True)), config)
        seconds = np.array([pool.seconds for pool in pools])
        sizes = seconds if config.unit == "seconds" else np.array([len(p.rows) for p in pools])
        # These tables have a row an epoch, up to the last in any schedule. That row then stays.
        table = sizes[None] if weights[0] is None else _weight_table(weights)
        table = (table / table.max(axis=1, keepdims=True)) ** (1 / config.temperature)
        self.pools = pools
        self._shares = table / table.sum(axis=1, keepdims=True)
        rates = self._shares / sizes  # passes for each unit of an epoch
        if config.epoch_hours:
            length = 3600 * config.epoch_hours / (rates @ seconds)
        elif _anchor(config):
            length = 1 / rates[:, names.index(config.until)]
        elif config.until == "first":
            length = 1 / rates.max(axis=1)
        else:
            length = (table > 0) @ sizes
        self._passes = rates * length[:, None]

    def shares(self, epoch: int) -> np.ndarray:
        return self._shares[min(epoch, len(self._shares) - 1)]

    def passes_before(self, epoch: int) -> np.ndarray:
        """How many times each pool has been gone through when `epoch` starts."""
        later_epochs = max(0, epoch - len(self._passes))
        return self._passes[:epoch].sum(axis=0) + later_epochs * self._passes[-1]


def _anchor(config: MixConfig) -> bool:
    return config.until not in ("total", "first") and not config.epoch_hours


def _knots(weight: Weight) -> dict[int, float]:
    return dict(sorted(weight.items())) if isinstance(weight, dict) else {0: weight or 0.0}


def _weight_table(weights: Sequence[Weight]) -> np.ndarray:
    schedules = [_knots(weight) for weight in weights]
    epochs = np.arange(max(map(max, schedules)) + 1)
    return np.stack([np.interp(epochs, list(s), list(s.values())) for s in schedules], axis=1)
