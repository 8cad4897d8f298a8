"""The mean of several checkpoints of one lineage."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from mctrain.errors import UserError
from mctrain.models.checkpoint import MODEL_KEYS, Checkpoint, read_checkpoint, spec_of
from mctrain.models.recognizer import ModelSpec

# Weights from two seeds correlate by 0. In the demo, steps 100 and 700 of one run have 0.6.
_MIN_CORRELATION = 0.3


def average(paths: Sequence[Path]) -> Checkpoint:
    """The mean of the checkpoints at `paths`, whose weights must descend from a common start."""
    first = read_checkpoint(paths[0])
    sums = {
        name: weights.to(torch.float64, copy=True) for name, weights in first["weights"].items()
    }
    sets, split = first["evaluation_sets"], first.get("split")
    for path in paths[1:]:
        other = read_checkpoint(path)
        if difference := _difference(first, other):
            raise UserError(f"{paths[0]} and {path} have {difference}, so they have no average.")
        for name, weights in other["weights"].items():
            sums[name] += weights
        sets = {name: s for name, s in sets.items() if other["evaluation_sets"].get(name) == s}
        split = split if split == other.get("split") else None
    for name in first["evaluation_sets"].keys() - sets.keys():
        # What one held out, another may have trained on.
        logging.getLogger(__name__).warning(
            f"The checkpoints differ in the evaluation set {name}, so their mean does not have it"
        )
    means = {name: (sums[name] / len(paths)).to(w.dtype) for name, w in first["weights"].items()}
    mean = {key: first[key] for key in MODEL_KEYS} | {"weights": means, "evaluation_sets": sets}
    return mean | ({"split": split} if split else {})


def _difference(first: Checkpoint, other: Checkpoint) -> str | None:
    spec, other_spec = spec_of(first), spec_of(other)
    if [head.tokenizer for head in spec.heads] != [head.tokenizer for head in other_spec.heads]:
        return "different tokenizers"
    if spec != other_spec:
        return "different architectures or settings"
    # Each part is judged alone, since two seeds may share a pretrained encoder.
    for part, prefix in _parts(spec).items():
        correlation = _correlation(first["weights"], other["weights"], prefix)
        if not correlation >= _MIN_CORRELATION:
            return (
                f"unrelated weights in {part} (their correlation is {correlation:.2f}), as if "
                "from two seeds or from steps very far apart"
            )
    return None


def _parts(spec: ModelSpec) -> dict[str, str]:
    heads = {f"head {head.name}": f"heads.{n}." for n, head in enumerate(spec.heads)}
    return {"the encoder": "encoder.", **heads}


def _correlation(first: Mapping[str, Tensor], other: Mapping[str, Tensor], prefix: str) -> float:
    """The mean over the matrices, by size. Gains and biases start alike whatever the seed."""
    total, size = 0.0, 0
    for name, weights in first.items():
        if name.startswith(prefix) and weights.dim() > 1 and weights.numel() > 1:
            pair = torch.stack([weights.flatten(), other[name].flatten()]).double()
            if pair.var(dim=1).all():
                total += weights.numel() * float(pair.corrcoef()[0, 1])
                size += weights.numel()
    return total / size if size else 1.0
