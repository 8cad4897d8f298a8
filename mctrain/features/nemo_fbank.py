"""NeMo's log-mel features, on which Parakeet was trained, for a padded batch on any device."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

SAMPLE_RATE, HOP, WINDOW, FFT_SIZE, PREEMPHASIS = 16000, 160, 400, 512, 0.97
_LOG_GUARD, _STD_GUARD = 2**-24, 1e-5
_KNEE_HERTZ, _KNEE_MELS = 1000, 15  # Slaney's scale is linear below, and logarithmic above
_LOG_STEP = np.log(6.4) / 27


def feature_lengths(sample_lengths: Tensor) -> Tensor:
    """A single frame has no variance to be normalised by, and counts as none."""
    frames = sample_lengths // HOP
    return frames * (frames > 1)


def nemo_fbank(samples: Tensor, sample_lengths: Tensor, bins: int) -> Tensor:
    """(B, samples) -> (B, frames, bins), normalised for each utterance, with zeros for padding.

    `sample_lengths` (B) is on the device of `samples`.
    """
    device = samples.device
    window, filters = _tables(bins, device)
    is_sample = torch.arange(samples.shape[1], device=device) < sample_lengths[:, None]
    with torch.autocast(device.type, enabled=False):
        emphasised = samples - PREEMPHASIS * torch.nn.functional.pad(samples, (1, -1))
        signal = emphasised.where(is_sample, 0)
        spectra = torch.stft(
            signal, FFT_SIZE, HOP, WINDOW, window, pad_mode="constant", return_complex=True
        )
        power = (spectra.real.square() + spectra.imag.square()).transpose(1, 2)[:, :-1]
        features = (power @ filters + _LOG_GUARD).log()
    counts = feature_lengths(sample_lengths)[:, None, None]
    is_frame = torch.arange(features.shape[1], device=device)[:, None] < counts
    mean = (features * is_frame).sum(dim=1, keepdim=True) / counts.clamp(min=1)
    centred = (features - mean) * is_frame
    variance = centred.square().sum(dim=1, keepdim=True) / (counts - 1).clamp(min=1)
    return centred / (variance.sqrt() + _STD_GUARD)


@cache
@torch.inference_mode(False)
def _tables(bins: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The window, and (frequencies, bins) of triangles of equal area on Slaney's scale."""
    top = _KNEE_MELS + np.log(SAMPLE_RATE / 2 / _KNEE_HERTZ) / _LOG_STEP
    mels = np.linspace(0, top, bins + 2)
    above_knee = np.exp(_LOG_STEP * (mels - _KNEE_MELS))
    corners = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above_knee)
    hertz = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
    triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
    filters = np.stack([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in triangles], 1)
    window = torch.hann_window(WINDOW, periodic=False, device=device)
    return window, torch.tensor(filters, dtype=torch.float32, device=device)
