"""Reads an audio file as the encoder's input."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from soundfile import SoundFile
from torch import Tensor

from mctrain.data.soundfiles import AudioFault, mono_blocks, open_audio
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.features.stream import FeatureStream


def input_blocks(path: Path, frontend: Frontend) -> Iterator[Tensor]:
    with _opened(path) as audio:
        yield from FeatureStream(frontend, audio.samplerate).over(mono_blocks(audio))


def whole_input(path: Path, frontend: Frontend) -> Tensor:
    return torch.cat(list(input_blocks(path, frontend)))


def seconds_of(path: Path) -> float:
    with _opened(path) as audio:
        return audio.frames / audio.samplerate


@contextmanager
def _opened(path: Path) -> Iterator[SoundFile]:
    try:
        with open_audio(path) as audio:
            yield audio
    except AudioFault as fault:
        raise UserError(f"{path} {fault}.") from fault
