"""The settings of the mix and of its batches."""

import math
from dataclasses import dataclass
from typing import Literal

from mctrain.errors import UserError, require
from mctrain.mixing.size_rules import SizeRules

# A number, or {epoch: number} with straight lines between the epochs given.
Weight = float | dict[int, float] | None


@dataclass(frozen=True)
class MixConfig:
    unit: Literal["seconds", "cuts"] = "seconds"  # what a weight is a share of
    until: str = "total"  # what ends an epoch: total, first or a corpus's name
    epoch_hours: float | None = None  # if set, it ends an epoch in place of `until`
    temperature: float = 1.0  # shares follow weight ** (1 / temperature)
    batches: Literal["mixed", "per_corpus"] = "mixed"
    sampler: Literal["plan", "mux", "zip"] = "plan"

    def __post_init__(self) -> None:
        require(0 < self.temperature < math.inf, "temperature", "positive", self.temperature)
        hours = self.epoch_hours
        require(hours is None or 0 < hours < math.inf, "epoch_hours", "positive", hours)
        possible = self.sampler == "plan" or self.batches == "mixed"
        require(possible, "batches", f"mixed with the {self.sampler} sampler", self.batches)


@dataclass(frozen=True)
class BatchConfig:
    """Hard limits on one rank's padded batch, and on the cuts that are trained on."""

    max_seconds: float = 100.0
    max_tokens: int | None = None  # B·U
    max_lattice: int | None = None  # B·T·U
    size_rules: str | int | None = None  # Kaldi's --minibatch-size
    min_cut_seconds: float = 0.1
    max_cut_seconds: float = 40.0

    def __post_init__(self) -> None:
        for name in ("max_seconds", "max_tokens", "max_lattice", "max_cut_seconds"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, name, "positive", value)
        shortest = self.min_cut_seconds
        ordered = 0 <= shortest < self.max_cut_seconds
        require(ordered, "min_cut_seconds", "from 0 to max_cut_seconds", shortest)
        try:
            self.parsed_size_rules()
        except ValueError as error:
            raise UserError(f"size_rules {self.size_rules!r} is not valid: {error}.") from error

    def parsed_size_rules(self) -> SizeRules | None:
        return None if self.size_rules is None else SizeRules.parse(str(self.size_rules))
