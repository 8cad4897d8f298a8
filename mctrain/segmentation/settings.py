"""What decides which cuts are kept. It needs no torch, so the command line can show it."""

import math
from dataclasses import dataclass

from mctrain.errors import require


@dataclass(frozen=True)
class CutRules:
    min_seconds: float = 1.0
    max_seconds: float = 20.0
    min_score: float | None = None  # see `lowest_score`

    def __post_init__(self) -> None:
        shortest, longest = self.min_seconds, self.max_seconds
        require(0 <= shortest < math.inf, "--min-seconds", "0 or more", shortest)
        require(shortest < longest < math.inf, "--max-seconds", "above --min-seconds", longest)
        is_score = self.min_score is None or 0 < self.min_score <= 1
        require(is_score, "--min-score", "above 0 and at most 1", self.min_score)

    def lowest_score(self, has_text: bool) -> float:
        """By default it is higher without a text, since nothing then checks the model."""
        return self.min_score or (0.5 if has_text else 0.8)
