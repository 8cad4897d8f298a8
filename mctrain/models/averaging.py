"""The mean of several checkpoints of one model."""

from collections.abc import Sequence
from pathlib import Path

from mctrain.errors import UserError
from mctrain.models.checkpoint import MODEL_KEYS, Checkpoint, read_checkpoint, spec_of
from mctrain.models.recognizer import ModelSpec


def average(paths: Sequence[Path]) -> Checkpoint:
    first = read_checkpoint(paths[0])
    sums = {name: weights.double() for name, weights in first["weights"].items()}
    for path in paths[1:]:
        other = read_checkpoint(path)
        if part := _difference(spec_of(first), spec_of(other)):
            raise UserError(
                f"{paths[0]} and {path} have different {part}, so they have no average."
            )
        for name, weights in other["weights"].items():
            sums[name] += weights
    means = {name: (sums[name] / len(paths)).to(w.dtype) for name, w in first["weights"].items()}
    return {key: first[key] for key in MODEL_KEYS} | {"weights": means}


def _difference(first: ModelSpec, other: ModelSpec) -> str | None:
    if [head.tokenizer for head in first.heads] != [head.tokenizer for head in other.heads]:
        return "tokenizers"
    return "architectures or settings" if first != other else None
