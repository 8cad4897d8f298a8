"""What an objective takes and gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mctrain.config.heads import HeadConfig
from mctrain.config.loss import LossConfig
from mctrain.lattice import TokenPath
from mctrain.models.head import Head
from mctrain.models.objective import Rows


@dataclass(frozen=True)
class Step:
    """What the objectives know of the training step."""

    number: int
    loss: LossConfig
    keeps_paths: bool = False  # whether to find the pruned lattice's best paths, which waits


@dataclass(frozen=True)
class HeadRows:
    head: Head
    config: HeadConfig
    rows: Rows


@dataclass(frozen=True)
class Term:
    """One term of a head's loss."""

    name: str
    losses: Tensor  # (B,): infinite for a row that has no path, which is then left out
    weight: float
    total: Tensor | None = None  # their sum, where it alone has gradients
    # Where they were asked for, the pruned loss's best paths and its ranges (B, T, R).
    paths: Sequence[TokenPath | None] = ()
    ranges: Sequence[Tensor] = ()


@dataclass(frozen=True)
class HeadLosses:
    """The terms of the loss on one head's rows of a batch."""

    head: str
    rows: list[int]  # their places in the batch
    frames: np.ndarray  # of each
    terms: list[Term]


def weighted_sum(terms: Iterable[Term], scale: float = 1.0) -> Tensor | None:
    """`scale` times the weighted sum, in a few launches however many terms there are.

    A term of weight 0 is left out, since it may be NaN. Returns None if that leaves nothing.
    """
    if not (weighted := [term for term in terms if term.weight]):
        return None
    parts = [term.losses if term.total is None else term.total[None] for term in weighted]
    values = torch.cat(parts)
    weights = np.repeat([scale * term.weight for term in weighted], list(map(len, parts)))
    factors = torch.tensor(weights, dtype=values.dtype).to(values.device, non_blocking=True)
    return (values.masked_fill(values.isposinf(), 0) * factors).sum()
