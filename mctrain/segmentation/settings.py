"""What decides which cuts are kept. It needs no torch, so the command line can show it."""

import math
from dataclasses import dataclass

from mctrain.errors import require


@dataclass(frozen=True)
class CutRules:
    min_seconds: float = 1.0
    max_seconds: float = 20.0
    min_score: float = 0.5

    def __post_init__(self) -> None:
        shortest, longest = self.min_seconds, self.max_seconds
        require(0 <= shortest < math.inf, "--min-seconds", "0 or more", shortest)
        require(shortest < longest < math.inf, "--max-seconds", "above --min-seconds", longest)
        require(0 < self.min_score <= 1, "--min-score", "above 0 and at most 1", self.min_score)
