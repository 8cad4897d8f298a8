"""Augments stored fbank in the feature domain, a batch at a time, on any device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mctrain.features.bundle import Padded, Values
from mctrain.features.effects import NoiseDraw, add_noise
from mctrain.features.fbank import SILENCE, bin_pitches, bin_places, white_noise_energies
from mctrain.features.frontend import Frontend
from mctrain.features.resampling import NARROW_RATE

# Stored features travel as codes: steps above digital silence. The cache rounds them to bytes.
CODE_STEP = 0.125  # 0.54 dB. A byte then reaches 22 dB past the loudest audio of full scale 1
_ROUNDING = 0.02  # of lhotse's stored features, by lilcom
_NARROW_EDGE = 0.96 * NARROW_RATE / 2  # Hz: where the resampler's filter has fallen by half
_NATS_PER_DECIBEL = np.log(10) / 10


def to_codes(features: np.ndarray) -> np.ndarray:
    return (features - np.float32(SILENCE)) / np.float32(CODE_STEP)


def to_bytes(features: np.ndarray) -> np.ndarray:
    return np.rint(to_codes(features)).clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class StoredRow:
    """An utterance's (frames, bins) codes, and what is to be done to them, in this order."""

    codes: np.ndarray
    max_frames: int  # that its batch was planned with
    noise: NoiseDraw | None = None
    speed: float = 1.0
    gain: float = 0.0  # dB
    is_narrow: bool = False

    def retimed(self) -> Self:
        """At its length after the speed. Frames are dropped or repeated, which blurs none."""
        chosen: slice | np.ndarray = slice(self.max_frames)
        if self.speed != 1 and len(self.codes):
            centres = (np.arange(self.max_frames) + 0.5) * self.speed
            chosen = np.minimum(centres.astype(np.intp), len(self.codes) - 1)
        noise = self.noise and replace(self.noise, values=self.noise.values[chosen])
        return replace(self, codes=self.codes[chosen], noise=noise)


@dataclass(frozen=True)
class StoredBatch:
    codes: Values  # (B, T, bins)
    shifts: Values  # (B, 1, bins): what each bin gains
    warps: Values  # (K, bins, bins), one for each speed
    kinds: Values  # (B,): each row's warp
    noisy: Values  # (N,) rows
    noise: Values  # (N, T, bins)
    ratios: Values  # (N,)

    @classmethod
    def of(cls, rows: Sequence[StoredRow], frames: int, frontend: Frontend) -> Self:
        """Lay out `rows`, which came from `retimed`, for features of T = `frames`."""
        speeds = sorted({row.speed for row in rows})
        shifts = [
            _shift(frontend, row.speed, row.is_narrow) + row.gain * _NATS_PER_DECIBEL
            for row in rows
        ]
        noisy = {n: row.noise for n, row in enumerate(rows) if row.noise}
        return cls(
            Padded([row.codes for row in rows], frames),
            np.array(shifts, np.float32)[:, None],
            np.stack([_warp(frontend, speed) for speed in speeds]) if speeds != [1] else None,
            np.array([speeds.index(row.speed) for row in rows]),
            np.array([*noisy]) if noisy else None,
            Padded([noise.values for noise in noisy.values()], frames) if noisy else None,
            np.array([noise.ratio(1) for noise in noisy.values()], np.float32) if noisy else None,
        )

    def features(self, frontend: Frontend) -> Tensor:
        """(B, T, bins), with any finite values as padding. Digital silence gets no gain."""
        heights = self.codes * CODE_STEP
        if self.noise is not None:
            speech, noise = heights.exp_().flatten(1), (self.noise * CODE_STEP).exp_().flatten(1)
            mixed = add_noise(speech, self.noisy, noise, self.ratios, order=1)
            heights = mixed.log_().view(heights.shape)
        if self.warps is not None:
            heights = torch.bmm(heights, self.warps[self.kinds])
        is_sound = torch.gt(heights, _ROUNDING, out=torch.empty_like(heights))
        return heights.addcmul_(is_sound, self.shifts).clamp_(min=0).add_(SILENCE)


@cache
def _warp(frontend: Frontend, speed: float) -> np.ndarray:
    """(bins, bins): each bin interpolates the two that lie around its pitch over `speed`."""
    rate, bins = frontend.sample_rate, frontend.mel_bins
    sources = bin_places(bin_pitches(rate, bins) / speed, rate, bins).clip(0, bins - 1)
    return (1 - np.abs(np.arange(bins)[:, None] - sources)).clip(min=0).astype(np.float32)


@cache
def _shift(frontend: Frontend, speed: float, is_narrow: bool) -> np.ndarray:
    """(bins,) that makes the result right for white noise: bins differ in width and emphasis."""
    rate, bins = frontend.sample_rate, frontend.mel_bins
    before = np.log(white_noise_energies(rate, bins, rate)) @ _warp(frontend, speed)
    edge = _NARROW_EDGE if is_narrow and rate > NARROW_RATE else speed * rate / 2
    return np.log(white_noise_energies(rate, bins, edge).clip(min=1e-20) / speed) - before
