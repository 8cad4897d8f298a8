"""Batches of LibriSpeech's shapes, and the loss step that runs on them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from mctrain import losses

HIDDEN = 512
CONFIG = losses.PrunedLossConfig(band=5, lm_scale=0.25)
SHAPES_FILE = Path(os.environ.get("MCTRAIN_DATA", "data")) / "librispeech_shapes/shapes.tsv"

# One row (T, U) for each utterance.
Shapes = np.ndarray


def read_shapes() -> Shapes:
    if SHAPES_FILE.exists():
        return np.loadtxt(SHAPES_FILE, dtype=np.int64, skiprows=1)
    generator = np.random.default_rng(0)
    frames = generator.triangular(40, 400, 460, 20_000)
    tokens = frames * generator.uniform(0.15, 0.28, len(frames))
    return np.stack([frames, tokens], 1).astype(np.int64)


def describe_shapes() -> str:
    if SHAPES_FILE.exists():
        return "Shapes: LibriSpeech train-clean-100."
    return f"Shapes: seeded random ones like LibriSpeech's, as {SHAPES_FILE} is missing."


@dataclass(frozen=True)
class Workload:
    batches: list[Shapes]
    vocabulary: int = 500
    heads: int = 1
    fitting_steps: int = 0


def workloads(shapes: Shapes) -> dict[str, Workload]:
    by_length = shapes[np.argsort(shapes[:, 0], kind="stable")]

    def around(quantile: float, frames: int = 10_000) -> Shapes:
        rest = by_length[int(quantile * len(shapes)) :]
        return rest[: np.searchsorted(rest[:, 0].cumsum(), frames, side="right")]

    # The middle batch of each eighth of the corpus, in an order that a trainer might shuffle to.
    spread = [around((eighth + 0.5) / 8) for eighth in (4, 1, 6, 3, 0, 7, 2, 5)]
    tokens_per_frame = shapes[:, 1].sum() / shapes[:, 0].sum()

    def alike(count: int, frames: int) -> list[Shapes]:
        return [np.tile([frames, round(frames * tokens_per_frame)], (count, 1))]

    return {
        "sorted": Workload(spread),
        "thirty": Workload(np.split(shapes[:240], 8)),
        "v4000": Workload(spread[:2], vocabulary=4000),
        "peaked": Workload([around(0.5)], fitting_steps=60),
        "short": Workload(alike(400, 25)),
        "minute": Workload(alike(1, 1500)),
        "heads8": Workload(spread[:3], heads=8),
        "sorted-x10": Workload([around(0.5, 100_000)]),
    }


@dataclass(frozen=True)
class Inputs:
    """Random outputs of an encoder and a predictor, with random transcripts on the host."""

    encoder_out: Tensor
    predictor_out: Tensor
    targets: Tensor
    frame_lengths: Tensor
    target_lengths: Tensor

    @classmethod
    def draw(cls, shapes: Shapes, vocabulary: int, device: torch.device, seed: int = 0) -> Inputs:
        size, (frames, tokens) = len(shapes), shapes.max(0)
        options = {"device": device, "generator": torch.Generator(device).manual_seed(seed)}
        return cls(
            torch.randn(size, frames, HIDDEN, requires_grad=True, **options),
            torch.randn(size, tokens + 1, HIDDEN, requires_grad=True, **options),
            torch.randint(1, vocabulary, (size, tokens), **options).cpu(),
            *torch.tensor(shapes).T,
        )


class Head(nn.Module):
    """The three layers of a loss step. Calling it gives 0.5 * simple + pruned."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.simple_encoder = nn.Linear(HIDDEN, vocabulary)
        self.simple_predictor = nn.Linear(HIDDEN, vocabulary)
        self.joiner = nn.Linear(HIDDEN, vocabulary)

    def forward(self, inputs: Inputs) -> Tensor:
        return one_call([self], [inputs])

    def fit(self, inputs: Inputs, steps: int) -> None:
        optimizer = torch.optim.Adam(self.parameters(), lr=0.01)
        for _ in range(steps):
            self(inputs).backward(inputs=list(self.parameters()))
            optimizer.step()
            optimizer.zero_grad()


def one_call(heads: Sequence[Head], batch: Sequence[Inputs], backend: str = "native") -> Tensor:
    """Return 0.5 * simple + pruned of all heads, by `pruned_loss_steps`."""
    pairs = zip(heads, batch, strict=True)
    inputs = [losses.HeadInputs(**vars(x), **dict(head.named_children())) for head, x in pairs]
    steps = losses.pruned_loss_steps(inputs, replace(CONFIG, backend=backend))
    first, *others = (torch.add(step.pruned, step.simple, alpha=0.5) for step in steps)
    return sum(others, first)


def three_calls(heads: Sequence[Head], batch: Sequence[Inputs]) -> Tensor:
    """Return the same by the simple loss, the bounds and the fused pruned loss."""
    totals = []
    for head, x in zip(heads, batch, strict=True):
        labels = x.targets, x.frame_lengths, x.target_lengths
        am, lm = head.simple_encoder(x.encoder_out), head.simple_predictor(x.predictor_out)
        simple, occupancy = losses.simple_rnnt_loss(am, lm, *labels, lm_scale=CONFIG.lm_scale)
        ranges = losses.prune_ranges(occupancy, *labels[1:], CONFIG.band)
        joiner = x.encoder_out, x.predictor_out, head.joiner.weight, head.joiner.bias
        pruned = losses.fused_pruned_rnnt_loss(*joiner, ranges, *labels, reduction="sum")
        totals.append(0.5 * simple.sum() + pruned)
    return torch.stack(totals).sum()
