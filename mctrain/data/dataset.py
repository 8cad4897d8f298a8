"""Loads the cuts that a sampler chose, draws their augmentation, and makes a batch of them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from mctrain.data.audio import Utterance
from mctrain.data.batch import Batch, Request, Skipped
from mctrain.data.corpus import Corpus
from mctrain.data.feature_cache.store import FeatureCache
from mctrain.data.noise import NOISE, REVERB, Noise, Reverb, impulse_response
from mctrain.data.readers.cuts import has_usable_features
from mctrain.errors import UserError
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.audio_rows import AudioRow
from mctrain.features.augment import AugmentConfig, Masks, draw_gain, draw_narrow_band
from mctrain.features.frontend import Frontend
from mctrain.features.pending import PendingFeatures, Row, row_frames
from mctrain.features.stored_rows import StoredRow, to_codes
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import Tokenizer

_TARGET_WIDTH_STEP = 32
_NO_AUGMENT = AugmentConfig([1.0], 0, 0, frequency_masks=0, time_mask_share=0)


@dataclass(frozen=True)
class BatchDataset:
    """A torch dataset whose keys are requests. Only those with a position are augmented.

    Args:
        frontend: The model's.
        text: For each origin, its head's text rules and tokenizer.
        augment: The run's settings.
        noise: What is added to some cuts.
        augment_by_corpus: The settings of the origins that have their own.
        reverb: The rooms in which some cuts are played.
        corpora: By name, those of which requests give rows. Their indexes are mapped, not copied.
        cache: What training reads in place of the audio, for the cuts that it holds.
        leaves_features: Whether a training batch's fbank is left pending, for its device.
    """

    frontend: Frontend
    text: Mapping[str, tuple[TextRules, Tokenizer]]
    augment: AugmentConfig | None = None
    noise: Noise | None = None
    augment_by_corpus: Mapping[str, AugmentConfig] = field(default_factory=dict)
    reverb: Reverb | None = None
    corpora: Mapping[str, Corpus] = field(default_factory=dict)
    cache: FeatureCache | None = None
    leaves_features: bool = False

    def __getitem__(self, request: Request) -> Batch:
        request = request.parsed(self.corpora)
        rng = np.random.default_rng(request.position.seed) if request.position else None
        utterances, rows = [], list[Row]()
        skipped: list[Skipped] = []
        for u, speed in zip(request.utterances, request.speeds or repeat(1.0), strict=False):
            try:
                rows.append(
                    self._drawn(u, speed, rng, skipped) if rng else u.load(self.frontend).numpy()
                )
                utterances.append(u)
            except UserError as error:
                skipped.append(Skipped(u.origin, u.cut.id, str(error), u.text))
        texts, tokens = [], []
        for utterance in utterances:
            rules, tokenizer = self.text[utterance.origin]
            texts.append(rules(utterance.text))
            tokens.append(np.array(tokenizer.encode(texts[-1]), np.int64))
        width = max(map(len, tokens), default=0)
        if request.padded_frames:
            width += -width % _TARGET_WIDTH_STEP
        lengths = np.array([row_frames(row, self.frontend) for row in rows], np.int64)
        origins = tuple(utterance.origin for utterance in utterances)
        inputs, loudness, pending = self._inputs(rows, lengths, origins, request.padded_frames, rng)
        batch = Batch(
            inputs,
            torch.from_numpy(lengths),
            loudness,
            _padded(tokens, width, np.int64),
            torch.tensor([len(row) for row in tokens], dtype=torch.int64),
            origins,
            ids=tuple(utterance.cut.id for utterance in utterances),
            texts=tuple(texts),
            seconds=tuple(utterance.cut.duration for utterance in utterances),
            position=request.position,
            skipped=tuple(skipped),
            pending=pending,
        )
        return batch if rng and self.leaves_features else batch.to(torch.device("cpu"))

    def _inputs(
        self,
        rows: list[Row],
        lengths: np.ndarray,
        origins: tuple[str, ...],
        padded_frames: int | None,
        rng: np.random.Generator | None,
    ) -> tuple[Tensor, Tensor, PendingFeatures | None]:
        """A batch's `inputs`, `loudness` and `pending`."""
        frontend, bins = self.frontend, self.frontend.mel_bins
        length = int(lengths.max(initial=0))
        if padded_frames:
            length = int(frontend.lengths(np.float64(padded_frames / FRAMES_PER_SECOND)))
        if frontend.kind == "waveform":
            waveforms = [row for row in rows if isinstance(row, np.ndarray)]
            loudness = [frontend.loudness(torch.from_numpy(row)).numpy() for row in waveforms]
            frames = padded_frames or max(map(len, loudness), default=0)
            return _padded(waveforms, length, np.float32), _padded(loudness, frames), None
        shape = len(rows), length
        if not lengths.any():
            return torch.zeros(*shape, bins), torch.zeros(shape), None
        masks = [
            Masks.draw(frames, bins, self._augment_of(origin), rng)
            for origin, frames in zip(origins, lengths.tolist(), strict=True)
            if rng
        ]
        pending = PendingFeatures.of(rows, lengths, masks, length, frontend)
        return torch.empty(*shape, bins, device="meta"), torch.empty(shape, device="meta"), pending

    def _drawn(
        self, utterance: Utterance, speed: float, rng: np.random.Generator, skipped: list[Skipped]
    ) -> Row:
        """A training row. The draws are the same wherever it is read from and computed."""
        frontend, augment = self.frontend, self._augment_of(utterance.origin)
        planned = int(frontend.lengths(np.float64(utterance.cut.duration / speed)))
        gain, is_narrow = draw_gain(augment, rng), draw_narrow_band(augment, rng)
        room = self.reverb.draw(rng) if self.reverb and augment.reverb else None
        noises, noise, response = self.noise if augment.noise else None, None, None
        if room and not utterance.cut.has_recording:
            raise UserError(
                f"cut {utterance.cut.id} has no audio to reverberate. "
                f"Set corpora.{utterance.origin}.augment.reverb=false."
            )
        if not room and (codes := self._stored_codes(utterance)) is not None:
            with _skipping(NOISE, utterance, skipped):
                noise = noises.draw_codes(len(codes), frontend, self.cache, rng) if noises else None
            return StoredRow(codes, planned, noise, speed, gain, is_narrow).retimed()
        samples, rate = utterance.audio()
        utterance.refuse_silence(samples)
        with _skipping(REVERB, utterance, skipped):
            response = impulse_response(room, rate) if room else None
        with _skipping(NOISE, utterance, skipped):
            noise = noises.draw_samples(len(samples), rate, rng) if noises else None
        row = AudioRow(samples, rate, planned, gain, response, noise, speed, is_narrow)
        if self.leaves_features and frontend.kind == "fbank":
            return row.for_device(frontend)
        return frontend(row.augmented(frontend.sample_rate), frontend.sample_rate).numpy()[:planned]

    def _augment_of(self, origin: str) -> AugmentConfig:
        return self.augment_by_corpus.get(origin) or self.augment or _NO_AUGMENT

    def _stored_codes(self, utterance: Utterance) -> np.ndarray | None:
        if has_usable_features(utterance.cut, self.frontend):
            return to_codes(utterance.stored_features())
        return self.cache.read(utterance) if self.cache else None


@contextmanager
def _skipping(corpus: str, utterance: Utterance, skipped: list[Skipped]) -> Iterator[None]:
    """An utterance goes on without a noise or a room that cannot be read."""
    try:
        yield
    except UserError as error:
        skipped.append(Skipped(corpus, utterance.cut.id, str(error)))


def _padded(rows: list[np.ndarray], length: int, dtype: type = np.float32) -> Tensor:
    padded: np.ndarray = np.zeros((len(rows), length), dtype)
    for place, row in zip(padded, rows, strict=True):
        place[: len(row)] = row
    return torch.from_numpy(padded)
