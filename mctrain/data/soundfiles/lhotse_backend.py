"""Lets lhotse read with our reader, for the cuts that it transforms, mixes or holds in memory."""

from pathlib import Path
from typing import Any

import numpy as np
from lhotse.audio.backend import AudioBackend

from mctrain.data.soundfiles.opening import open_audio
from mctrain.data.soundfiles.samples import BLOCK_SECONDS


class MctrainBackend(AudioBackend):
    def read_audio(
        self,
        path_or_fd: Any,
        offset: float = 0.0,
        duration: float | None = None,
        force_opus_sampling_rate: int | None = None,
    ) -> tuple[np.ndarray, int]:
        """(channels, samples), and their rate."""
        source = Path(path_or_fd) if isinstance(path_or_fd, str | Path) else path_or_fd.read()
        with open_audio(source) as audio:
            first = round(offset * audio.rate)
            if duration is None:
                samples = np.concatenate(list(audio.blocks(BLOCK_SECONDS * audio.rate)))[first:]
            else:
                samples = audio.read(first, round(duration * audio.rate))
            return samples.T, audio.rate
