"""The batch that a model sees, and the loader that makes it from what a sampler chose."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mctrain.data.audio import Utterance
from mctrain.data.noise import NOISE, Noise
from mctrain.errors import UserError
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
class Skipped:
    """A cut that could not be loaded."""

    corpus: str
    id: str
    reason: str
    words: int = 0  # in its text


@dataclass(frozen=True)
class Batch:
    """B rows. There are none if all were skipped, or an epoch had too few for every rank."""

    inputs: Tensor  # (B, frames, bins), or (B, samples)
    input_lengths: Tensor  # (B,). Lengths stay on the CPU, so that reading them stalls no device
    loudness: Tensor  # (B, frames) for each 10 ms, from before any masks
    targets: Tensor  # (B, U), in the tokens of each row's own head
    target_lengths: Tensor  # (B,)
    origins: tuple[str, ...]  # each row's corpus
    ids: tuple[str, ...]
    texts: tuple[str, ...]  # normalised, and never through a tokenizer
    seconds: tuple[float, ...]  # as recorded
    position: Position | None
    skipped: tuple[Skipped, ...] = ()

    def rows_by_origin(self) -> dict[str, Tensor]:
        rows: dict[str, list[int]] = {}
        for row, origin in enumerate(self.origins):
            rows.setdefault(origin, []).append(row)
        return {origin: torch.tensor(numbers) for origin, numbers in rows.items()}

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        return self._moved(lambda values: values.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._moved(Tensor.pin_memory)

    def _moved(self, move: Callable[[Tensor], Tensor]) -> Self:
        inputs, loudness, targets = map(move, (self.inputs, self.loudness, self.targets))
        return replace(self, inputs=inputs, loudness=loudness, targets=targets)


@dataclass(frozen=True)
class BatchLoader:
    """A torch dataset whose keys are requests. It holds no index, so its workers stay small."""

    frontend: Frontend
    text: Mapping[str, tuple[TextRules, Tokenizer]]  # for each origin
    augment: AugmentConfig | None = None
    noise: Noise | None = None

    def __getitem__(self, request: Request) -> Batch:
        rng = np.random.default_rng(request.position.seed) if request.position else None
        utterances, rows = [], []
        skipped: list[Skipped] = []
        for u, speed in zip(request.utterances, request.speeds or repeat(1.0), strict=False):
            try:
                rows.append(
                    self._augmented(u, speed, rng, skipped) if rng else u.load(self.frontend)
                )
                utterances.append(u)
            except UserError as error:
                skipped.append(Skipped(u.origin, u.cut.id, str(error), len(u.text.split())))
        loudness = list(map(self.frontend.loudness, rows))
        if self.augment and rng and self.frontend.kind == "fbank":
            for features in filter(len, rows):
                mask_features(features, self.augment, rng)
        texts, tokens = [], []
        for utterance in utterances:
            rules, tokenizer = self.text[utterance.origin]
            texts.append(rules(utterance.text))
            tokens.append(torch.tensor(tokenizer.encode(texts[-1]), dtype=torch.int64))
        length, frames, width = (max(map(len, c), default=0) for c in (rows, loudness, tokens))
        if request.padded_frames:
            frames = request.padded_frames
            length = int(self.frontend.lengths(np.float64(frames / FRAMES_PER_SECOND)))
            width += -width % _TARGET_WIDTH_STEP
        return Batch(
            *_pad_rows(rows, (length, *self.frontend.row_shape), torch.float32),
            _pad_rows(loudness, (frames,), torch.float32)[0],
            *_pad_rows(tokens, (width,), torch.int64),
            origins=tuple(utterance.origin for utterance in utterances),
            ids=tuple(utterance.cut.id for utterance in utterances),
            texts=tuple(texts),
            seconds=tuple(utterance.cut.duration for utterance in utterances),
            position=request.position,
            skipped=tuple(skipped),
        )

    def _augmented(
        self, utterance: Utterance, speed: float, rng: np.random.Generator, skipped: list[Skipped]
    ) -> Tensor:
        def change(samples: np.ndarray, rate: int) -> np.ndarray:
            utterance.refuse_silence(samples)
            try:
                return self.noise.add(samples, rate, rng) if self.noise else samples
            except UserError as error:
                skipped.append(Skipped(NOISE, utterance.cut.id, str(error)))
                return samples

        return utterance.load(self.frontend, speed, change)


def _pad_rows(
    rows: list[Tensor], shape: tuple[int, ...], dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The rows, each padded with zeros to `shape`, and their lengths."""
    padded = torch.zeros((len(rows), *shape), dtype=dtype)
    for place, row in zip(padded, rows, strict=True):
        place[: len(row)] = row
    return padded, torch.tensor([len(row) for row in rows], dtype=torch.int64)
