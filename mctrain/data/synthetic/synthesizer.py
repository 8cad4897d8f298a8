"""A small formant synthesiser: pulses and noise, shaped frame by frame by each phone's spectrum."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

SAMPLE_RATE = 16000
_HOP = 160  # phones last a whole number of these 10 ms frames
_HERTZ = np.fft.rfftfreq(2 * _HOP, 1 / SAMPLE_RATE).astype(np.float32)
_BANDWIDTHS = (90.0, 130.0, 190.0)
_FORMANT_GAINS = (1.0, 0.6, 0.3)


class Phone(NamedTuple):
    f1: float
    f2: float
    f3: float
    frames: int
    voicing: float = 1.0
    hiss: float = 0.0
    hiss_hertz: float = 4000.0


PHONES = {
    "iy": Phone(280, 2280, 3000, 12),
    "ih": Phone(400, 1980, 2550, 9),
    "ey": Phone(470, 2100, 2650, 10),
    "eh": Phone(550, 1820, 2480, 10),
    "aa": Phone(740, 1120, 2440, 13),
    "ah": Phone(630, 1220, 2400, 9),
    "ao": Phone(580, 860, 2420, 13),
    "ow": Phone(480, 920, 2350, 12),
    "uw": Phone(310, 880, 2240, 11),
    "w": Phone(300, 620, 2150, 6, voicing=0.6),
    "y": Phone(260, 2150, 3050, 6, voicing=0.6),
    "r": Phone(330, 1080, 1420, 7, voicing=0.7),
    "l": Phone(340, 1050, 2850, 7, voicing=0.7),
    "m": Phone(250, 1000, 2150, 7, voicing=0.35),
    "n": Phone(250, 1600, 2650, 7, voicing=0.35),
    "v": Phone(230, 1100, 2100, 6, voicing=0.25, hiss=0.05, hiss_hertz=2500),
    "z": Phone(240, 1500, 2550, 8, voicing=0.25, hiss=0.2, hiss_hertz=5800),
    "f": Phone(340, 1100, 2100, 9, voicing=0, hiss=0.1, hiss_hertz=2500),
    "th": Phone(320, 1350, 2550, 9, voicing=0, hiss=0.08, hiss_hertz=6800),
    "s": Phone(320, 1500, 2550, 10, voicing=0, hiss=0.35, hiss_hertz=5800),
    "p": Phone(400, 900, 2150, 3, voicing=0, hiss=0.3, hiss_hertz=900),
    "t": Phone(400, 1700, 2600, 4, voicing=0, hiss=0.4, hiss_hertz=4200),
    "k": Phone(300, 1950, 2800, 4, voicing=0, hiss=0.4, hiss_hertz=1900),
    "d": Phone(220, 1700, 2600, 3, voicing=0.4, hiss=0.2, hiss_hertz=4200),
    "g": Phone(220, 1950, 2800, 3, voicing=0.4, hiss=0.2, hiss_hertz=1900),
    "-": Phone(400, 1400, 2450, 4, voicing=0),  # the silence before a stop's burst
}


@dataclass(frozen=True)
class Voice:
    pitch_hertz: float
    formant_scale: float  # larger for a shorter vocal tract
    tempo: float
    peak: float
    room_noise: float  # relative to the peak

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        height = rng.random()
        return cls(
            pitch_hertz=90 + 140 * height,
            formant_scale=0.92 + 0.2 * height + rng.normal(0, 0.02),
            tempo=rng.uniform(0.85, 1.2),
            peak=rng.uniform(0.15, 0.7),
            room_noise=10 ** rng.uniform(-3, -2),
        )


def speak(
    words: Sequence[str], voice: Voice, rng: np.random.Generator
) -> tuple[np.ndarray, list[tuple[float, float]]]:
    """Say words, each spelt as phones. Returns samples, and each word's span in seconds."""
    phones = [_pause(rng.integers(5, 30))]
    spans = []
    for word in words:
        start = sum(phone.frames for phone in phones)
        phones += [_vary(PHONES[name], voice, rng) for name in word.split()]
        end = sum(phone.frames for phone in phones)
        spans.append((start * _HOP / SAMPLE_RATE, end * _HOP / SAMPLE_RATE))
        phones.append(_pause(rng.integers(4, 20)))
    track = np.repeat(np.array(phones, np.float32), [phone.frames for phone in phones], axis=0)
    samples = _render(track, voice, rng)
    samples = samples / np.abs(samples).max() + rng.normal(0, voice.room_noise, len(samples))
    return (voice.peak * samples).astype(np.float32), spans


def _pause(frames: np.integer) -> Phone:
    return PHONES["-"]._replace(frames=int(frames))


def _vary(phone: Phone, voice: Voice, rng: np.random.Generator) -> Phone:
    f1, f2, f3, hiss = voice.formant_scale * rng.normal(1, 0.025, 4)
    frames = max(2, round(phone.frames * rng.uniform(0.8, 1.25) / voice.tempo))
    return phone._replace(
        f1=phone.f1 * f1,
        f2=phone.f2 * f2,
        f3=phone.f3 * f3,
        frames=frames,
        hiss_hertz=phone.hiss_hertz * hiss,
    )


def _render(track: np.ndarray, voice: Voice, rng: np.random.Generator) -> np.ndarray:
    """A track of one phone a frame -> samples, by filtering each frame in the frequency domain."""
    *formants, _, voicing, hiss, hiss_hertz = track.T[:, :, None]
    resonances = sum(
        gain / (1 + np.square((_HERTZ - _glide(formant)) / bandwidth))
        for formant, bandwidth, gain in zip(formants, _BANDWIDTHS, _FORMANT_GAINS, strict=True)
    )
    hiss_shape = 1 / (1 + np.square((_HERTZ - hiss_hertz) / (0.2 * hiss_hertz)))
    size = len(track) * _HOP
    spectra = _spectra(_pulses(size, voice, rng)) * (voicing * resonances)
    spectra += _spectra(rng.normal(0, 0.05, size)) * (hiss * hiss_shape)
    frames = np.fft.irfft(spectra)
    overlapped = np.zeros(size + _HOP, np.float32)
    overlapped[:-_HOP] += frames[:, :_HOP].ravel()
    overlapped[_HOP:] += frames[:, _HOP:].ravel()
    return overlapped[_HOP // 2 : -_HOP // 2]


def _glide(values: np.ndarray) -> np.ndarray:
    """Formants move to their next target over 50 ms."""
    padded = np.pad(values[:, 0], 2, mode="edge")
    return np.convolve(padded, np.full(5, 0.2, np.float32), mode="valid")[:, None]


def _pulses(size: int, voice: Voice, rng: np.random.Generator) -> np.ndarray:
    """Glottal pulses, at a pitch that wanders and falls."""
    contour = np.linspace(1.08, 0.92, 6) * rng.normal(1, 0.04, 6)
    pitch = voice.pitch_hertz * np.interp(np.arange(size), np.linspace(0, size, 6), contour)
    return np.diff(np.floor(np.cumsum(pitch / SAMPLE_RATE)), prepend=0)


def _spectra(samples: np.ndarray) -> np.ndarray:
    padded = np.pad(samples.astype(np.float32), _HOP // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, 2 * _HOP)[::_HOP]
    return np.fft.rfft(frames * np.hanning(2 * _HOP + 1)[:-1].astype(np.float32))
