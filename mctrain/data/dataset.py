"""Loads and augments the cuts that a sampler chose, and makes a batch of them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from mctrain.data.audio import Utterance
from mctrain.data.batch import Batch, Request, Skipped
from mctrain.data.noise import NOISE, Noise
from mctrain.data.readers.cuts import has_usable_features
from mctrain.errors import UserError
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.augment import (
    AugmentConfig,
    amplify_features,
    amplify_samples,
    draw_gain,
    mask_features,
)
from mctrain.features.frontend import Frontend
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import Tokenizer

_TARGET_WIDTH_STEP = 32


@dataclass(frozen=True)
class BatchDataset:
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
                skipped.append(Skipped(u.origin, u.cut.id, str(error), u.text))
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
        """Stored features get the gain and the noise that their audio would have got."""
        frontend, noise = self.frontend, self.noise
        gain = draw_gain(self.augment, rng) if self.augment else 0.0
        if has_usable_features(utterance.cut, frontend):
            features = amplify_features(utterance.stored_features(), gain)
            with _skipping_bad_noise(utterance, skipped):
                features = noise.add_to_features(features, frontend, rng) if noise else features
            return utterance.trimmed(torch.from_numpy(features), frontend, speed)
        samples, rate = utterance.audio()
        utterance.refuse_silence(samples)
        samples = amplify_samples(samples, gain)
        with _skipping_bad_noise(utterance, skipped):
            samples = noise.add(samples, rate, rng) if noise else samples
        return utterance.trimmed(frontend(samples, rate, speed), frontend, speed)


@contextmanager
def _skipping_bad_noise(utterance: Utterance, skipped: list[Skipped]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        skipped.append(Skipped(NOISE, utterance.cut.id, str(error)))


def _pad_rows(
    rows: list[Tensor], shape: tuple[int, ...], dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The rows, each padded with zeros to `shape`, and their lengths."""
    padded = torch.zeros((len(rows), *shape), dtype=dtype)
    for place, row in zip(padded, rows, strict=True):
        place[: len(row)] = row
    return padded, torch.tensor([len(row) for row in rows], dtype=torch.int64)
