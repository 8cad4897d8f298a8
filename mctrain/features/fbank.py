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
_MEL_HERTZ = 700
_FRAMES_AT_ONCE = 256  # which stay in the cache


def window_samples(sample_rate: int) -> int:
    return round(_WINDOW_SECONDS * sample_rate)


def samples_before(sample_rate: int) -> int:
    """By how many samples a frame's window starts before its 10 ms."""
    return (window_samples(sample_rate) - sample_rate // FRAMES_PER_SECOND) // 2


def power_of_two(count: int) -> int:
    """The smallest that is at least `count`."""
    return 1 << (count - 1).bit_length()


def fbank(samples: np.ndarray, sample_rate: int, bins: int) -> Tensor:
    """(frames, bins). Each frame is centred on its 10 ms, with the audio mirrored at both ends."""
    hop, window = sample_rate // FRAMES_PER_SECOND, window_samples(sample_rate)
    frames, before = (len(samples) + hop // 2) // hop, samples_before(sample_rate)
    if not frames:
        return torch.zeros(0, bins)
    if len(samples) < window:
        samples = np.pad(samples, (0, window - len(samples)))
    mirrored = np.concatenate([samples[:before][::-1], samples, samples[-window:][::-1]])
    return whole_windows(torch.from_numpy(mirrored), sample_rate, bins)[:frames]


def whole_windows(
    samples: Tensor, sample_rate: int, bins: int, in_one_pass: bool = False
) -> Tensor:
    """The features of each window that fits in `samples`, the first from their first sample.

    With `in_one_pass`, for a GPU, there is one FFT, of a power of two of windows: cuFFT plans
    anew for each count.
    """
    hop = sample_rate // FRAMES_PER_SECOND
    taper, filters = _tables(sample_rate, bins, samples.device)
    means = samples.unfold(0, len(taper), hop).mean(dim=1, keepdim=True)
    # The taper starts at 0, so a window's first sample is left out, and all windows can share
    # one emphasised signal. Of a window's mean, the emphasis leaves a fixed share.
    emphasised = samples[1:].sub(samples[:-1], alpha=_PREEMPHASIS).unfold(0, len(taper) - 1, hop)
    features = samples.new_empty(len(means), bins)
    at_once = power_of_two(len(means)) if in_one_pass else min(len(means), _FRAMES_AT_ONCE)
    padded = samples.new_zeros(at_once, len(filters) - 2)
    for start in range(0, len(means), at_once):
        part, count = slice(start, start + at_once), min(at_once, len(means) - start)
        windows = padded[:count, : len(taper) - 1]
        torch.sub(emphasised[part], means[part], alpha=1 - _PREEMPHASIS, out=windows)
        windows.mul_(taper[1:])
        spectra = torch.fft.rfft(padded if in_one_pass else padded[:count])[:count]
        torch.mm(torch.view_as_real(spectra).flatten(1).square_(), filters, out=features[part])
    return features.clamp_(min=np.exp(SILENCE)).log_()


@cache
def mel_filters(sample_rate: int, bins: int) -> np.ndarray:
    """(frequencies of the FFT, bins) of triangles that are evenly spaced in mels."""
    places = bin_places(_fft_pitches(sample_rate), sample_rate, bins)
    return (1 - np.abs(places[:, None] - np.arange(bins))).clip(min=0)


def bin_places(hertz: np.ndarray, sample_rate: int, bins: int) -> np.ndarray:
    """Where pitches lie among the bins. Bin n peaks at n."""
    low, high = _mel_range(sample_rate)
    return (np.log1p(hertz / _MEL_HERTZ) - low) / (high - low) * (bins + 1) - 1


def bin_pitches(sample_rate: int, bins: int) -> np.ndarray:
    """Where each bin peaks, in Hz."""
    low, high = _mel_range(sample_rate)
    return _MEL_HERTZ * np.expm1(np.linspace(low, high, bins + 2)[1:-1])


def white_noise_energies(sample_rate: int, bins: int, highest_hertz: float) -> np.ndarray:
    """(bins,), up to a factor, for white noise that ends at `highest_hertz`."""
    hertz = _fft_pitches(sample_rate)
    emphasis = np.abs(1 - _PREEMPHASIS * np.exp(2j * np.pi * hertz / sample_rate)) ** 2
    return (emphasis * (hertz <= highest_hertz)) @ mel_filters(sample_rate, bins)


def _fft_pitches(sample_rate: int) -> np.ndarray:
    return np.fft.rfftfreq(power_of_two(window_samples(sample_rate)), 1 / sample_rate)


def _mel_range(sample_rate: int) -> np.ndarray:
    return np.log1p(np.array([_LOWEST_HERTZ, sample_rate / 2 - _HERTZ_UNDER_NYQUIST]) / _MEL_HERTZ)


@cache
def _tables(sample_rate: int, bins: int, device: torch.device) -> tuple[Tensor, ...]:
    """Povey's window, and the mel filters, with a row for each real and each imaginary part."""
    taper = np.hanning(window_samples(sample_rate)) ** 0.85
    filters = mel_filters(sample_rate, bins).repeat(2, axis=0)
    tables = (torch.from_numpy(table.astype(np.float32)) for table in (taper, filters))
    return tuple(table.to(device, non_blocking=True) for table in tables)
