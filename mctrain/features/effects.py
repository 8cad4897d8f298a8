"""Noise and reverberation for (B, S) rows on any device. The CPU's path gives them one row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mctrain.features.fbank import power_of_two

_TINY = 1e-9  # a norm under this is silence


@dataclass(frozen=True)
class NoiseDraw:
    """The noise for one utterance, of its length and in its form: samples or stored features."""

    values: np.ndarray
    snr: float  # dB

    def ratio(self, order: int) -> float:
        """Of its norm to that of the speech. `order` is as in `add_noise`."""
        return 10 ** (-self.snr / 10 / order)


def add_noise(speech: Tensor, rows: Tensor, noise: Tensor, ratios: Tensor, order: int) -> Tensor:
    """Add noise to some rows, scaled to a given share of each row's level.

    Args:
        speech: (B, S), with zeros as padding.
        rows: (N,) those that get noise.
        noise: (N, S).
        ratios: (N,) of the noise's norm to the speech's.
        order: That of the norm: 2 for samples, and 1 for energies, which add as powers do.
    """
    norm = partial(torch.linalg.vector_norm, ord=order, dim=1)
    scales = norm(speech)[rows] * ratios / norm(noise).clamp_(min=_TINY)
    return speech.index_add(0, rows, noise * scales[:, None])


def reverberate(samples: Tensor, responses: Tensor, spans: Tensor) -> Tensor:
    """Convolve each row with its impulse response by overlap-save, keeping its length and power.

    Args:
        samples: (B, S), with zeros as padding.
        responses: (B, L), each from its direct sound on. L is a power of two.
        spans: (B, 2): where each row's audio starts and ends.
    """
    length, taps = samples.shape[1], responses.shape[1]
    windows = F.pad(samples, (taps, -length % taps)).unfold(1, 2 * taps, taps)
    spectra = _by_rows(torch.fft.rfft, windows)
    spectra *= _by_rows(torch.fft.rfft, F.pad(responses, (0, taps))[:, None])
    wet = _by_rows(torch.fft.irfft, spectra)[..., taps:].flatten(1)[:, :length]
    places = torch.arange(length, device=samples.device)
    wet = wet.masked_fill((places < spans[:, :1]) | (places >= spans[:, 1:]), 0)
    norm = partial(torch.linalg.vector_norm, dim=1, keepdim=True)
    return wet * (norm(samples) / norm(wet).clamp_(min=_TINY))


def _by_rows(transform: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """An FFT of (B, K, size). cuFFT plans anew for each count, so that is a power of two."""
    count = values.shape[0] * values.shape[1]
    rows = values.new_zeros(power_of_two(count), values.shape[2])
    rows[:count].view(values.shape).copy_(values)
    return transform(rows)[:count].unflatten(0, values.shape[:2])
