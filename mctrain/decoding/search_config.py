"""The settings of a search. They need no torch, so the command line can show and check them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING

from mctrain.errors import UserError, require

if TYPE_CHECKING:
    from mctrain.models.encoder import Chunking, Encoder

_MAX_BEAM = 256
# Settings that do nothing without another, and what to say then.
_NEEDS = {
    "lm_weight": ("lm", "a language model's weight needs a language model: give --lm."),
    "token_bonus": ("lm", "a token bonus needs a language model: give --lm."),
    "boost": ("phrases", "a boost needs phrases: give --phrases."),
    "left_context_ms": ("chunk_ms", "a left context needs a chunk: give --chunk-ms."),
}


@dataclass(frozen=True)
class SearchConfig:
    output: str | None = None  # transducer, ctc or mmi. Default: the first that the head has
    beam: int = 4  # 1 is greedy search
    n_best: int = 1
    lm: str | PathLike[str] | None = None  # an ARPA file, or a text file to train one on
    lm_weight: float = 0.15
    token_bonus: float = 1.0  # with a language model, which would otherwise favour silence
    phrases: str | PathLike[str] | Sequence[str] | None = None  # a file with one a line, or a list
    boost: float = 1.5  # for each token of a phrase
    chunk_ms: int | None = None  # decode as a stream with chunks of this length would
    left_context_ms: int = 2560
    blank_penalty: float = 0.0  # taken off blank's score, so that fewer words are dropped
    detect_speech: bool = True  # a segment in which a detector finds no speech gives no words

    def __post_init__(self) -> None:
        require(1 <= self.beam <= _MAX_BEAM, "beam", f"from 1 to {_MAX_BEAM}", self.beam)
        require(1 <= self.n_best <= self.beam, "n_best", "from 1 to the beam", self.n_best)
        self.check_used([x for x in _NEEDS if getattr(self, x) != getattr(SearchConfig, x)])
        for name in ("lm", "phrases"):
            require(getattr(self, name) != "", name, "a file's name", "''")
        for name in ("lm_weight", "token_bonus", "boost", "blank_penalty"):
            require(math.isfinite(getattr(self, name)), name, "finite", getattr(self, name))

    def check_used(self, given: Collection[str]) -> None:
        """Refuse any of the settings named in `given` that would have no effect."""
        for name, (needed, message) in _NEEDS.items():
            if name in given and getattr(self, needed) is None:
                raise UserError(message)

    def chunking(self, encoder: "Encoder") -> "Chunking | None":
        if self.chunk_ms is None:
            return None
        return encoder.chunking(self.chunk_ms, self.left_context_ms)
