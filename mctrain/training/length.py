"""How long a run lasts."""

import math
from typing import Any

from mctrain.mixing.planner import Planner
from mctrain.training.trainer_arguments import LIMITS

_EPOCHS = 40  # when no limit is set
_FEWEST_STEPS = 1000  # a small corpus's 40 epochs would end within the warm-ups
_MANY_CUTS = 100_000  # in an epoch, which is then sure to have steps enough


def limits(trainer: dict[str, Any], planner: Planner) -> dict[str, Any]:
    """Those of `LIMITS` that hold. The first that is reached ends the run."""
    given = {name: trainer[name] for name in LIMITS if trainer.get(name) not in (None, -1)}
    if given:
        return given
    if sum(map(len, planner.spans(0))) > _MANY_CUTS:
        return {"max_epochs": _EPOCHS}
    return {"max_epochs": max(_EPOCHS, math.ceil(_FEWEST_STEPS / planner.plan(0).steps))}
