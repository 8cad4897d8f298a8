"""The grammar and the choices of Kaldi's `nnet3-merge-egs --minibatch-size`.

spec := set | rule ("/" rule)*
rule := SIZE "=" set
set  := item ("," item)*
item := N | LOW ":" HIGH
"""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class SizeRules:
    """For each example size, in the order written, the ranges of allowed minibatch sizes."""

    rules: dict[int, list[range]]

    @classmethod
    def parse(cls, spec: str) -> Self:
        if "=" not in spec and "/" not in spec:
            return cls({0: _parse_set(spec)})
        rules = {}
        for rule in spec.split("/"):
            size, equals, allowed = rule.partition("=")
            if not equals:
                raise ValueError(f"{rule!r} is one of several rules, so it needs the form SIZE=set")
            if _parse_size(size) in rules:
                raise ValueError(f"the size {size} has two rules")
            rules[_parse_size(size)] = _parse_set(allowed)
        return cls(rules)

    def nearest(self, example_size: int) -> int:
        """The SIZE of the rule that applies. A tie goes to the one written first."""
        return min(self.rules, key=lambda size: abs(size - example_size))

    def smallest(self, example_sizes: np.ndarray) -> np.ndarray:
        """The smallest minibatch that is allowed for each."""
        nearest = np.abs(example_sizes[:, None] - list(self.rules)).argmin(axis=1)
        return np.array([min(span[0] for span in spans) for spans in self.rules.values()])[nearest]

    def minibatches(self, example_size: int, waiting: int, capacity: int) -> list[int]:
        """The minibatch sizes that a queue gives, with sizes above `capacity` struck out.

        It gives the largest allowed size that fits, again and again. The rest is discarded.
        """
        allowed = self.rules[self.nearest(example_size)]
        sizes: list[int] = []
        while True:
            room = min(waiting, capacity)
            size = max((min(span[-1], room) for span in allowed if span[0] <= room), default=0)
            if not size:
                return sizes
            count, waiting = divmod(waiting, size)
            sizes += [size] * count


def _parse_set(text: str) -> list[range]:
    spans = []
    for item in text.split(","):
        low, colon, high = item.partition(":")
        span = range(_parse_size(low), _parse_size(high if colon else low) + 1)
        if not span:
            raise ValueError(f"the range {item} runs backwards")
        spans.append(span)
    return spans


def _parse_size(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is not a size of 1 or more (write a range as 64:128)")
    return int(text)
