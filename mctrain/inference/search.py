"""Batched greedy search."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mctrain.models.head import Head
from mctrain.text.tokenizer import BLANK


@dataclass(frozen=True)
class Hypothesis:
    text: str
    tokens: tuple[int, ...]

    def __str__(self) -> str:
        return self.text


def greedy_search(head: Head, encoded: Tensor, frame_lengths: Tensor) -> list[Hypothesis]:
    """Decode (B, T, D) as deployed runtimes do: at most a token a frame, with `<unk>` as blank."""
    encoder_out = head.encoder_projection(encoded[:, : int(frame_lengths.max())])
    rows, frames, _ = encoder_out.shape
    emitted = torch.full((rows, frames), BLANK, device=encoded.device)
    contexts = head.predictor.contexts(emitted[:, :0])[:, 0]
    predictor_out = head.predictor(contexts)
    for frame in range(frames):
        best = head.join(encoder_out[:, frame], predictor_out).argmax(dim=1)
        emits = (best != BLANK) & (best != head.tokenizer.unknown)
        if emits.any():
            emitted[:, frame] = best.where(emits, BLANK)
            longer = torch.cat([contexts[:, 1:], best[:, None]], dim=1)
            contexts = longer.where(emits[:, None], contexts)
            predictor_out = head.predictor(contexts)
    hypotheses = []
    for row, length in zip(emitted.tolist(), frame_lengths.tolist(), strict=True):
        tokens = tuple(token for token in row[:length] if token != BLANK)
        hypotheses.append(Hypothesis(head.tokenizer.decode(tokens), tokens))
    return hypotheses
