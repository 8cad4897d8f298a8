"""Log-mel features with the values of lhotse's default `Fbank`, in a few passes over the audio."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from mctrain.features import FRAMES_PER_SECOND

SILENCE = float(np.log(np.finfo(np.float32).eps))  # the lowest value: that of all-zero samples
_WINDOW_SECONDS = 0.025
_PREEMPHASIS = 0.97
_LOWEST_HERTZ, _HERTZ_UNDER_NYQUIST = 20, 400
_FRAMES_AT_ONCE = 256  # which stay in the cache


def window_samples(sample_rate: int) -> int:
    return round(_WINDOW_SECONDS * sample_rate)


def fbank(samples: np.ndarray, sample_rate: int, bins: int) -> Tensor:
    """(frames, bins). Each frame is centred on its 10 ms, with the audio mirrored at both ends."""
    hop, window = sample_rate // FRAMES_PER_SECOND, window_samples(sample_rate)
    frames, before = (len(samples) + hop // 2) // hop, (window - hop) // 2
    if not frames:
        return torch.zeros(0, bins)
    if len(samples) < window:
        samples = np.pad(samples, (0, window - len(samples)))
    mirrored = np.concatenate([samples[:before][::-1], samples, samples[-window:][::-1]])
    return whole_windows(torch.from_numpy(mirrored), sample_rate, bins)[:frames]


def whole_windows(samples: Tensor, sample_rate: int, bins: int) -> Tensor:
    """The features of each window that fits in `samples`, the first from their first sample."""
    hop, (taper, filters) = sample_rate // FRAMES_PER_SECOND, _tables(sample_rate, bins)
    means = samples.unfold(0, len(taper), hop).mean(dim=1, keepdim=True)
    # The taper starts at 0, so a window's first sample is left out, and all windows can share
    # one emphasised signal. Of a window's mean, the emphasis leaves a fixed share.
    emphasised = samples[1:].sub(samples[:-1], alpha=_PREEMPHASIS).unfold(0, len(taper) - 1, hop)
    features = samples.new_empty(len(means), bins)
    padded = samples.new_zeros(min(len(means), _FRAMES_AT_ONCE), len(filters) - 2)
    for start in range(0, len(means), _FRAMES_AT_ONCE):
        part = slice(start, start + _FRAMES_AT_ONCE)
        block = padded[: len(means) - start]
        windows = block[:, : len(taper) - 1]
        torch.sub(emphasised[part], means[part], alpha=1 - _PREEMPHASIS, out=windows).mul_(
            taper[1:]
        )
        squares = torch.view_as_real(torch.fft.rfft(block)).flatten(1).square_()
        torch.mm(squares, filters, out=features[part])
    return features.clamp_(min=np.exp(SILENCE)).log_()


@cache
def mel_filters(sample_rate: int, bins: int) -> np.ndarray:
    """(frequencies of the FFT, bins) of triangles that are evenly spaced in mels."""
    size = 1 << (window_samples(sample_rate) - 1).bit_length()
    low, high = np.log1p(np.array([_LOWEST_HERTZ, sample_rate / 2 - _HERTZ_UNDER_NYQUIST]) / 700)
    pitch = np.log1p(np.arange(size // 2 + 1) * (sample_rate / size) / 700)
    place = (pitch - low) / (high - low) * (bins + 1)  # filter n peaks at n + 1
    return (1 - np.abs(place[:, None] - np.arange(1, bins + 1))).clip(min=0)


@cache
def _tables(sample_rate: int, bins: int) -> tuple[Tensor, Tensor]:
    """Povey's window, and the mel filters, with a row for each real and each imaginary part."""
    taper = np.hanning(window_samples(sample_rate)) ** 0.85
    filters = mel_filters(sample_rate, bins).repeat(2, axis=0)
    return torch.from_numpy(taper.astype(np.float32)), torch.from_numpy(filters.astype(np.float32))
