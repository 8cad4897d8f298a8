"""From weights to how much of each corpus each epoch takes."""

from collections.abc import Mapping, Sequence

import numpy as np

from mctrain.errors import UserError, suggest
from mctrain.mixing.config import MixConfig, Weight
from mctrain.mixing.groups import Groups
from mctrain.mixing.pool import Pool

_NO_GROUPS = Groups()


def check_weights(
    weights: Mapping[str, Weight], config: MixConfig, groups: Groups = _NO_GROUPS
) -> None:
    """Refuse weights, and an end of the epoch, from which no mix follows."""
    if config.until not in (ends := ["total", "first", *weights]):
        raise UserError(f"mix.until is {config.until!r}. {suggest(config.until, ends)}")
    groups.check(weights)
    table = groups.shares(weights, np.ones(len(weights)), 1)
    if not (live := table.any(axis=1)).all():
        raise UserError(f"every corpus has weight 0 in epoch {live.argmin()}. Raise a weight.")
    if _anchor(config) and not table[:, list(weights).index(config.until)].all():
        also = ", and so must its groups'" if groups.of_corpus.get(config.until) else ""
        setting = f"corpora.{config.until}.weight"
        raise UserError(f"mix.until is {config.until}, so {setting} must stay above 0{also}.")


class Quotas:
    """Each epoch's share of each pool, and the passes over the pool that this takes."""

    def __init__(
        self, pools: Sequence[Pool], weights: Sequence[Weight], config: MixConfig, groups: Groups
    ) -> None:
        names = [pool.name for pool in pools]
        check_weights(by_name := dict(zip(names, weights, strict=True)), config, groups)
        seconds = np.array([pool.seconds for pool in pools])
        sizes = seconds if config.unit == "seconds" else np.array([len(p.rows) for p in pools])
        # These tables have a row an epoch, up to the last in any schedule. That row then stays.
        self._shares = groups.shares(by_name, sizes, config.temperature)
        self.pools, self.groups = pools, groups
        rates = self._shares / sizes  # passes for each unit of an epoch
        if config.epoch_hours:
            length = 3600 * config.epoch_hours / (rates @ seconds)
        elif _anchor(config):
            length = 1 / rates[:, names.index(config.until)]
        elif config.until == "first":
            length = 1 / rates.max(axis=1)
        else:
            length = (self._shares > 0) @ sizes
        self._passes = rates * length[:, None]

    def shares(self, epoch: int) -> np.ndarray:
        return self._shares[min(epoch, len(self._shares) - 1)]

    def passes_before(self, epoch: int) -> np.ndarray:
        """How many times each pool has been gone through when `epoch` starts."""
        later_epochs = max(0, epoch - len(self._passes))
        return self._passes[:epoch].sum(axis=0) + later_epochs * self._passes[-1]


def _anchor(config: MixConfig) -> bool:
    return config.until not in ("total", "first") and not config.epoch_hours
