"""What the model makes of a recording. This is the slow step, so its result is stored."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from mctrain.data.readers.clips import describe_recording
from mctrain.data.soundfiles import AudioFault
from mctrain.data.soundfiles.samples import BLOCK_SECONDS
from mctrain.decoding.hypothesis import Word
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.files import atomic_writer, printable
from mctrain.inference.reading import input_blocks
from mctrain.inference.speech_gate import SpeechGate
from mctrain.inference.transcription import Transcriber
from mctrain.terminal import with_progress


@dataclass(frozen=True)
class Recognition:
    recording: dict[str, Any]  # as lhotse has it
    words: tuple[Word, ...]
    packed_levels: bytes

    @property
    def levels(self) -> np.ndarray:
        """The log of the energy of each 10 ms."""
        return np.frombuffer(self.packed_levels, "<f2").astype(np.float32)


def recognize(transcriber: Transcriber, path: Path) -> Recognition | str:
    """Transcribe the file `path` with `transcriber`. An unreadable one gives the reason."""
    if printable(str(path)) != str(path):
        return printable(f"{path} has a name that is not UTF-8, as a manifest needs. Rename it.")
    try:
        recording = describe_recording(path, "")
    except AudioFault as fault:
        return f"{path} {fault}."
    frontend, levels = transcriber.model.frontend, list[np.ndarray]()
    total = math.ceil(recording["duration"] / BLOCK_SECONDS)

    def read(gate: SpeechGate | None) -> Iterator[Tensor]:
        blocks = with_progress(input_blocks(path, frontend, gate), path.name, total)
        return _measured(blocks, frontend, levels)

    [result] = transcriber.inputs([transcriber.gated(read)])
    if isinstance(result, UserError):
        return str(result)
    return Recognition(recording, result.words, b"".join(part.tobytes() for part in levels))


def _measured(
    blocks: Iterable[Tensor], frontend: Frontend, levels: list[np.ndarray]
) -> Iterator[Tensor]:
    """Passes `blocks` on, and adds their frames' levels to `levels`."""
    waiting = torch.zeros(0, *frontend.row_shape)
    for block in blocks:
        waiting = torch.cat([waiting, block])
        if whole := len(waiting) - len(waiting) % frontend.rows_per_frame:
            energies = np.exp(frontend.spectrogram(waiting[:whole])).mean(axis=1)
            levels.append(np.log(energies).astype("<f2"))
            waiting = waiting[whole:]
        yield block


def store(result: Recognition | str, path: Path) -> None:
    with atomic_writer(path) as file:
        file.write(msgspec.msgpack.encode(result))


def stored(path: Path) -> Recognition | str | None:
    """What `store` wrote to `path`. None if it is missing or damaged."""
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=Recognition | str)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
