"""Batched search: greedy for a transducer, and the best path for CTC and LF-MMI."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mctrain.graphs import best_paths
from mctrain.models.frame_output import FrameOutput
from mctrain.models.head import Head
from mctrain.models.transducer import Transducer
from mctrain.text import BLANK


@dataclass(frozen=True)
class Hypothesis:
    text: str
    tokens: tuple[int, ...]

    def __str__(self) -> str:
        return self.text


def search(
    head: Head, encoded: Tensor, frame_lengths: Tensor, output: str | None = None
) -> list[Hypothesis]:
    """Decode (B, T, D) with one of the head's outputs. No result holds `<unk>`."""
    chosen, unknown = head.output(output), head.tokenizer.unknown
    encoded = encoded[:, : int(frame_lengths.max())]
    if not frame_lengths.any():
        found: list[list[int]] = [[] for _ in encoded]
    elif isinstance(chosen, Transducer):
        found = _greedy(chosen, encoded, frame_lengths, unknown)
    else:
        found = _best_path(chosen, encoded, frame_lengths)
    rows = (tuple(token for token in row if token not in (BLANK, unknown)) for row in found)
    return [Hypothesis(head.tokenizer.decode(tokens), tokens) for tokens in rows]


def _greedy(model: Transducer, encoded: Tensor, lengths: Tensor, unknown: int) -> list[list[int]]:
    """As deployed runtimes decode: at most a token a frame, with `<unk>` taken for blank."""
    encoder_out = model.encoder_projection(encoded)
    emitted = torch.full(encoded.shape[:2], BLANK, device=encoded.device)
    contexts = model.predictor.contexts(emitted[:, :0])[:, 0]
    predictor_out = model.predictor(contexts)
    for frame in range(encoded.shape[1]):
        emitted[:, frame] = best = model.join(encoder_out[:, frame], predictor_out).argmax(dim=1)
        emits = (best != BLANK) & (best != unknown)
        if emits.any():
            longer = torch.cat([contexts[:, 1:], best[:, None]], dim=1)
            contexts = longer.where(emits[:, None], contexts)
            predictor_out = model.predictor(contexts)
    return [row[:length] for row, length in zip(emitted.tolist(), lengths.tolist(), strict=True)]


def _best_path(model: FrameOutput, encoded: Tensor, lengths: Tensor) -> list[list[int]]:
    log_probs = model(encoded)
    if model.topology == "standard" and not model.denominator:
        # Any units are a path of this one, so its V² arcs need not be visited.
        best = zip(log_probs.argmax(dim=-1).cpu(), lengths.tolist(), strict=True)
        return [units[:length].unique_consecutive().tolist() for units, length in best]
    graph = model.denominator.trellis if model.denominator else model.topology_trellis
    return [list(path.tokens) for path in best_paths(graph, log_probs, lengths)]
