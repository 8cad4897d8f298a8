"""A head's CTC or LF-MMI output: scores for each frame, and the graphs that give them meaning."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from mctrain.errors import UserError
from mctrain.graphs import TOPOLOGIES, Bigram, Graph, ctc_topology, read_graph
from mctrain.graphs.trellis import GraphTrellis, build_trellis
from mctrain.losses import Denominator, ctc_loss
from mctrain.models.transducer import lean_to_blank

_MOST_FRAMES = 16  # that two tokens may need
_SAMPLE_UNITS = 3  # enough to show how a named topology behaves at any size


@dataclass(frozen=True)
class CtcOutputSpec:
    topology: str  # a name, or a graph as text
    bigram: bytes | None = None  # for LF-MMI

    def build(self, encoder_width: int, vocabulary: int) -> "CtcOutput":
        return CtcOutput(encoder_width, vocabulary, self)

    @cached_property
    def name_or_graph(self) -> str | Graph:
        return self.topology if self.topology in TOPOLOGIES else read_graph(self.topology)

    def graph(self, units: int) -> Graph:
        topology = self.name_or_graph
        return ctc_topology(topology, units) if isinstance(topology, str) else topology

    def min_frames(self, vocabulary: int, tokens: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        """The frames that transcripts need, found by trying one token, two, and one repeated."""
        last = vocabulary - 1
        one, two, twice = (
            self._fewest_frames(t, vocabulary) for t in ([last], [last - 1, last], [last, last])
        )
        return one + (two - one) * (tokens - 1) + (twice - two) * repeats

    def _fewest_frames(self, tokens: list[int], vocabulary: int) -> int:
        frames = torch.arange(1, _MOST_FRAMES + 1)
        scores = torch.zeros(_MOST_FRAMES, _MOST_FRAMES, vocabulary)
        targets = torch.tensor(tokens).expand(_MOST_FRAMES, -1)
        lengths = torch.full_like(frames, len(tokens))
        possible = frames[ctc_loss(scores, targets, frames, lengths, self.name_or_graph).isfinite()]
        if not len(possible):
            raise UserError(
                f"a topology cannot write the tokens {tokens} in {_MOST_FRAMES} frames."
            )
        return int(possible[0])


class CtcOutput(nn.Module):
    def __init__(self, encoder_width: int, vocabulary: int, spec: CtcOutputSpec) -> None:
        super().__init__()
        self.spec, self.topology = spec, spec.name_or_graph
        self.logits = nn.Linear(encoder_width, vocabulary)
        lean_to_blank(self.logits)

    def forward(self, encoded: Tensor) -> Tensor:
        """(B, T, D) -> (B, T, V) log-probabilities, in float32."""
        return self.logits(encoded).log_softmax(dim=-1, dtype=torch.float32)

    @property
    def is_plain(self) -> bool:
        """Whether it is the usual CTC."""
        return self.topology == "standard" and not self.spec.bigram

    @cached_property
    def topology_trellis(self) -> GraphTrellis:
        return build_trellis(self.spec.graph(self.logits.out_features))

    @cached_property
    def is_normalized(self) -> bool:
        """Whether the topology's own total is sure to be at most 1."""
        graph = self.spec.graph(_SAMPLE_UNITS)
        return graph.is_deterministic and bool(max(graph.score.max(), graph.final.max()) <= 0)

    @cached_property
    def denominator(self) -> Denominator | None:
        bigram = self.spec.bigram
        return Denominator(self.topology, Bigram.from_bytes(bigram)) if bigram else None
