"""The batch that a model sees, and the loader that makes it from what a sampler chose."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mctrain.data.audio import Utterance
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.augment import AugmentConfig, mask_features
from mctrain.features.frontend import Frontend
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import Tokenizer

_TARGET_WIDTH_STEP = 32


@dataclass(frozen=True)
class Position:
    """Where in training a batch comes."""

    epoch: int
    step: int  # within the epoch
    epoch_done: float  # the share of the epoch that came before it
    seed: int  # for all that is random about the batch


@dataclass(frozen=True)
class Request:
    """What a sampler chose for one rank's batch."""

    utterances: list[Utterance]
    speeds: list[float] | None = None
    padded_frames: int | None = None  # set where shapes are fixed; else the longest row decides
    position: Position | None = None  # None outside training


@dataclass(frozen=True)
class Batch:
    """B rows. There are none only where an epoch has too few cuts for every rank to get some."""

    inputs: Tensor  # (B, frames, bins), or (B, samples)
    input_lengths: Tensor  # (B,). Lengths stay on the CPU, so that reading them stalls no device
    targets: Tensor  # (B, U), in the tokens of each row's own head
    target_lengths: Tensor  # (B,)
    origins: tuple[str, ...]  # each row's corpus
    ids: tuple[str, ...]
    texts: tuple[str, ...]  # normalised, and never through a tokenizer
    seconds: tuple[float, ...]  # as recorded
    position: Position | None

    def rows_by_origin(self) -> dict[str, Tensor]:
        rows: dict[str, list[int]] = {}
        for row, origin in enumerate(self.origins):
            rows.setdefault(origin, []).append(row)
        return {origin: torch.tensor(numbers) for origin, numbers in rows.items()}

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        inputs, targets = (x.to(device, non_blocking=non_blocking) for x in self._device_tensors())
        return replace(self, inputs=inputs, targets=targets)

    def pin_memory(self) -> Self:
        inputs, targets = (x.pin_memory() for x in self._device_tensors())
        return replace(self, inputs=inputs, targets=targets)

    def _device_tensors(self) -> tuple[Tensor, Tensor]:
        return self.inputs, self.targets


@dataclass(frozen=True)
class BatchLoader:
    """A torch dataset whose keys are requests. It holds no index, so its workers stay small."""

    frontend: Frontend
    text: Mapping[str, tuple[TextRules, Tokenizer]]  # for each origin
    augment: AugmentConfig | None = None

    def __getitem__(self, request: Request) -> Batch:
        utterances = request.utterances
        speeds = request.speeds or [1.0] * len(utterances)
        rows = [u.load(self.frontend, speed) for u, speed in zip(utterances, speeds, strict=True)]
        if self.augment and request.position and self.frontend.kind == "fbank":
            rng = np.random.default_rng(request.position.seed)
            for features in filter(len, rows):
                mask_features(features, self.augment, rng)
        texts, tokens = [], []
        for utterance in utterances:
            rules, tokenizer = self.text[utterance.origin]
            texts.append(rules(utterance.text))
            tokens.append(torch.tensor(tokenizer.encode(texts[-1]), dtype=torch.int64))
        length, width = (max(map(len, column), default=0) for column in (rows, tokens))
        if request.padded_frames:
            seconds = np.float64(request.padded_frames / FRAMES_PER_SECOND)
            length = int(self.frontend.lengths(seconds))
            width += -width % _TARGET_WIDTH_STEP
        return Batch(
            *_pad_rows(rows, (length, *self.frontend.row_shape), torch.float32),
            *_pad_rows(tokens, (width,), torch.int64),
            origins=tuple(utterance.origin for utterance in utterances),
            ids=tuple(utterance.cut.id for utterance in utterances),
            texts=tuple(texts),
            seconds=tuple(utterance.cut.duration for utterance in utterances),
            position=request.position,
        )


def _pad_rows(
    rows: list[Tensor], shape: tuple[int, ...], dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The rows, each padded with zeros to `shape`, and their lengths."""
    padded = torch.zeros((len(rows), *shape), dtype=dtype)
    for place, row in zip(padded, rows, strict=True):
        place[: len(row)] = row
    return padded, torch.tensor([len(row) for row in rows], dtype=torch.int64)
