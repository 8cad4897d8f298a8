"""What a search gives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Word:
    word: str
    start: float
    end: float
    # The product of its tokens' probabilities. None if the head cannot spell it.
    confidence: float | None


@dataclass(frozen=True)
class Hypothesis:
    text: str
    tokens: tuple[int, ...]
    score: float | None = None  # from beam search: its log-probability, with any bonuses
    alternatives: tuple["Hypothesis", ...] = ()  # the next best
    words: tuple[Word, ...] = ()  # with their times, from `transcribe`

    def __str__(self) -> str:
        return self.text
