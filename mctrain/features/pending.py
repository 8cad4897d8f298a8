"""A batch's features before they are computed. Any device finishes them, with no wait for it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mctrain.features.audio_rows import AudioBatch, AudioRow
from mctrain.features.augment import Masks
from mctrain.features.bundle import Bundle, Padded, Values
from mctrain.features.frontend import Frontend
from mctrain.features.loudness import batch_loudness, rank_table
from mctrain.features.stored_rows import StoredBatch, StoredRow

Row = AudioRow | StoredRow | np.ndarray  # the last is fbank that needs only its masks


def row_frames(row: Row, frontend: Frontend) -> int:
    if isinstance(row, AudioRow):
        return row.frames(frontend)
    return len(row.codes if isinstance(row, StoredRow) else row)


@dataclass(frozen=True)
class _ReadyBatch:
    values: Values  # (B, T, bins)

    @classmethod
    def of(cls, rows: Sequence[np.ndarray], frames: int, frontend: Frontend) -> Self:
        return cls(Padded(rows, frames))

    def features(self, frontend: Frontend) -> Tensor:
        return self.values


@dataclass(frozen=True)
class _Finish:
    """What all rows get, whatever their kind."""

    order: Values  # (B,): each row's place among those of all parts, if there are several
    is_frame: Values  # (B, T, 1): 1, or 0 for padding
    ranks: Values  # for `batch_loudness`
    shares: Values  # (B, 1, T): each frame's weight in its row's mean
    hidden_frames: Values  # (B, T, 1): 1 under a mask
    hidden_bins: Values  # (B, 1, bins)


_BATCHES: dict[type, Any] = {AudioRow: AudioBatch, StoredRow: StoredBatch, np.ndarray: _ReadyBatch}


@dataclass(frozen=True)
class PendingFeatures:
    """All that is random about them is drawn, and all that depends on lengths is worked out."""

    frontend: Frontend
    bundle: Bundle

    @classmethod
    def of(
        cls,
        rows: Sequence[Row],
        lengths: np.ndarray,
        masks: Sequence[Masks],
        frames: int,
        frontend: Frontend,
    ) -> Self:
        """Lay out a batch.

        Args:
            rows: At least one.
            lengths: Their `row_frames`.
            masks: One for each row, or none at all.
            frames: The padded length, which is at least 1.
            frontend: The model's, which takes fbank.
        """
        places = {kind: [n for n, row in enumerate(rows) if type(row) is kind] for kind in _BATCHES}
        parts = [
            _BATCHES[kind].of([rows[n] for n in chosen], frames, frontend)
            for kind, chosen in places.items()
            if chosen
        ]
        order = np.argsort([n for chosen in places.values() for n in chosen])
        is_frame = (np.arange(frames) < lengths[:, None]).astype(np.float32)
        hidden_frames = np.zeros((len(rows), frames, 1), np.float32)
        hidden_bins = np.zeros((len(rows), 1, frontend.mel_bins), np.float32)
        for row, mask in enumerate(masks):
            mask.mark(hidden_frames[row], hidden_bins[row, 0])
        shares = is_frame / np.maximum(lengths, 1, dtype=np.float32)[:, None]
        finish = _Finish(
            order,
            is_frame[..., None],
            rank_table(frames),
            shares[:, None] if masks else None,
            hidden_frames,
            hidden_bins,
        )
        return cls(frontend, Bundle.of([*parts, finish]))

    def pin_memory(self) -> Self:
        return replace(self, bundle=replace(self.bundle, buffer=self.bundle.buffer.pin_memory()))

    def compute(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The (B, T, bins) features and their (B, T) loudness before the masks. Padding is 0."""
        *parts, finish = self.bundle.unpack(device)
        with _without_tf32():
            results = [part.features(self.frontend) for part in parts]
            features = torch.cat(results)[finish.order] if results[1:] else results[0]
            loudness = batch_loudness(features, finish.is_frame[..., 0], finish.ranks)
            if finish.shares is not None:
                means = torch.bmm(finish.shares, features)
                features.lerp_(means, finish.hidden_frames).lerp_(means, finish.hidden_bins)
        return features.mul_(finish.is_frame), loudness


@contextmanager
def _without_tf32() -> Iterator[None]:
    """If a user has turned TF32 on, its 10 bits would drown the quiet bins of resampled audio."""
    if (matmul := torch.backends.cuda.matmul).fp32_precision != "tf32":
        yield
        return
    restore: Callable[[], None]
    try:
        restore = partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    except RuntimeError:  # it was set by torch's newer switch, and the two must not be mixed
        restore = partial(setattr, matmul, "fp32_precision", "tf32")
        matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        restore()
