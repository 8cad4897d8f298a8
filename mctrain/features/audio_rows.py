"""From decoded audio and its drawn augmentation to fbank: a row on the CPU, a batch on a device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.augment import amplify_samples
from mctrain.features.bundle import Padded, Values
from mctrain.features.effects import NoiseDraw, add_noise, reverberate
from mctrain.features.fbank import power_of_two, samples_before, whole_windows, window_samples
from mctrain.features.frontend import Frontend
from mctrain.features.resampling import filter_margin, polyphase_matrix, resample, resampled_length


@dataclass(frozen=True)
class AudioRow:
    """An utterance's samples, and what is to be done to them, in this order."""

    samples: np.ndarray
    rate: int
    max_frames: int  # that its batch was planned with
    gain: float = 0.0  # dB
    response: np.ndarray | None = None  # of a room, at `rate`, and at most a second long
    noise: NoiseDraw | None = None
    speed: float = 1.0
    is_narrow: bool = False

    def augmented(self, to_rate: int) -> np.ndarray:
        """The samples with all of it done, at `to_rate`."""
        samples = torch.from_numpy(amplify_samples(self.samples, self.gain))[None]
        if self.response is not None:
            response = np.pad(self.response, (0, power_of_two(self.rate) - len(self.response)))
            span = torch.tensor([[0, len(self.samples)]])
            samples = reverberate(samples, torch.from_numpy(response)[None], span)
        if self.noise:
            noise, ratio = torch.from_numpy(self.noise.values), torch.tensor([self.noise.ratio(2)])
            samples = add_noise(samples, torch.tensor([0]), noise[None], ratio, order=2)
        return resample(samples[0].numpy(), self.rate * self.speed, to_rate, self.is_narrow)

    def for_device(self, frontend: Frontend) -> Self:
        """This row, augmented here if it is above the model's rate, or no matrix resamples it."""
        rate, window = frontend.sample_rate, window_samples(frontend.sample_rate)
        is_periodic = abs(self.rate * self.speed / FRAMES_PER_SECOND - self.step) < 1e-9
        if is_periodic and self.rate <= rate and self.length(rate) >= window:
            return self
        samples = self.augmented(rate)
        samples = np.pad(samples, (0, window - len(samples))) if len(samples) < window else samples
        return type(self)(samples, rate, self.frames(frontend))

    @property
    def step(self) -> int:
        """The samples that become 10 ms."""
        return round(self.rate * self.speed / FRAMES_PER_SECOND)

    def length(self, to_rate: int) -> int:
        return resampled_length(len(self.samples), self.rate * self.speed, to_rate)

    def frames(self, frontend: Frontend) -> int:
        seconds = np.float64(self.length(frontend.sample_rate) / frontend.sample_rate)
        return min(self.max_frames, int(frontend.lengths(seconds)))


@dataclass(frozen=True)
class AudioBatch:
    """B rows of audio. Each is resampled into T + 2 blocks of 10 ms, from the second block on."""

    samples: Values  # (B, S)
    matrices: Values  # (K, width, hop), one for each way to resample
    kinds: Values  # (B,): each row's matrix
    gains: Values  # (B, 1, 1), as factors
    starts: Values  # (B, T + 2): where among all the samples each block's input starts
    mirror: Values  # (2, any): places around each resampled row, and those whose values they take
    reverberant: Values  # (R,) rows
    responses: Values  # (R, L)
    spans: Values  # (R, 2)
    noisy: Values  # (N,) rows
    noise: Values  # (N, S)
    ratios: Values  # (N,)

    @classmethod
    def of(cls, rows: Sequence[AudioRow], frames: int, frontend: Frontend) -> Self:
        """Lay out `rows`, which came from `for_device`, for features of T = `frames`."""
        rate, hop = frontend.sample_rate, frontend.sample_rate // FRAMES_PER_SECOND
        kinds = sorted({(row.step, row.is_narrow) for row in rows})
        margin = max(filter_margin(step, hop, is_narrow) for step, is_narrow in kinds)
        width = kinds[-1][0] + 2 * margin
        longest = max(len(row.samples) for row in rows)
        size = longest + width
        steps = np.array([[row.step] for row in rows])
        starts = (steps * np.arange(-1, frames + 1)).clip(0, longest)
        mirror = [
            _mirror(row.length(rate), row.frames(frontend), rate) + (n * (frames + 2) + 1) * hop
            for n, row in enumerate(rows)
        ]
        wet = {n: row.response for n, row in enumerate(rows) if row.response is not None}
        noisy = {n: row.noise for n, row in enumerate(rows) if row.noise}
        return cls(
            Padded([row.samples for row in rows], size, margin),
            np.stack([polyphase_matrix(s, hop, narrow, margin, width) for s, narrow in kinds]),
            np.array([kinds.index((row.step, row.is_narrow)) for row in rows]),
            np.array([amplify_samples(np.ones((1, 1), np.float32), row.gain) for row in rows]),
            starts + size * np.arange(len(rows))[:, None],
            np.concatenate(mirror, axis=1),
            np.array([*wet]) if wet else None,
            Padded([*wet.values()], power_of_two(rate)) if wet else None,
            np.array([(margin, margin + len(rows[n].samples)) for n in wet]) if wet else None,
            np.array([*noisy]) if noisy else None,
            Padded([noise.values for noise in noisy.values()], size, margin) if noisy else None,
            np.array([noise.ratio(2) for noise in noisy.values()], np.float32) if noisy else None,
        )

    def features(self, frontend: Frontend) -> Tensor:
        """(B, T, bins), with any finite values as padding."""
        samples, rate = self.samples, frontend.sample_rate
        if self.responses is not None:
            wet = reverberate(samples[self.reverberant], self.responses, self.spans)
            samples = samples.index_copy(0, self.reverberant, wet)
        if self.noise is not None:
            samples = add_noise(samples, self.noisy, self.noise, self.ratios, order=2)
        (_, width, hop), blocks = self.matrices.shape, self.starts.shape[1]
        windows = samples.flatten().unfold(0, width, 1)[self.starts]
        resampled = torch.bmm(windows, self.matrices[self.kinds].mul_(self.gains)).flatten()
        resampled.index_copy_(0, self.mirror[0], resampled[self.mirror[1]])
        first = hop - samples_before(rate)
        features = whole_windows(resampled[first:], rate, frontend.mel_bins, in_one_pass=True)
        return features.unfold(0, blocks - 2, blocks).transpose(1, 2)


def _mirror(length: int, frames: int, rate: int) -> np.ndarray:
    """The places outside a row that its frames reach, over the places inside that they mirror."""
    before = samples_before(rate)
    end = (frames - 1) * (rate // FRAMES_PER_SECOND) - before + window_samples(rate)
    outside = np.concatenate([np.arange(-before, 0), np.arange(length, end)])
    return np.stack([outside, np.where(outside < 0, -1, 2 * length - 1) - outside])
