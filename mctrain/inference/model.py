"""A trained model, as `mctrain.load` gives it."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import soundfile
import torch

from mctrain.data.corpus import Corpus
from mctrain.data.source import DataConfig, EvaluationSet
from mctrain.errors import UserError
from mctrain.inference.evaluation import Evaluation, evaluate
from mctrain.inference.search import Hypothesis, search
from mctrain.models.checkpoint import read_checkpoint, unpack
from mctrain.models.recognizer import Recognizer

MAX_FILE_SECONDS = 600  # attention's cost grows with the square of the length


@dataclass(frozen=True)
class Model:
    network: Recognizer
    evaluation_sets: dict[str, EvaluationSet]  # its run's test sets, else validation sets

    @classmethod
    def load(cls, path: str | PathLike[str], device: str = "cpu") -> Self:
        checkpoint = read_checkpoint(Path(path))
        sets = msgspec.convert(checkpoint["evaluation_sets"], dict[str, EvaluationSet])
        return cls(unpack(checkpoint).to(device).eval(), sets)

    @property
    def heads(self) -> list[str]:
        return [head.name for head in self.network.spec.heads]

    @torch.inference_mode()
    def transcribe(
        self, audio: str | PathLike[str], head: str | None = None, output: str | None = None
    ) -> Hypothesis:
        """Recognise an audio file of any sample rate. Its channels are mixed down.

        `output` is transducer, ctc or mmi. By default it is the first of those that the head has.
        """
        network = self.network
        chosen = network.head(head)
        inputs = network.frontend(*_read_audio(Path(audio))).to(network.input_mean.device)
        encoded, frame_lengths = network(inputs[None], torch.tensor([len(inputs)]))
        return search(chosen, encoded, frame_lengths, output)[0]

    def evaluate(
        self, sets: Mapping[str, EvaluationSet], data: DataConfig, output: str | None = None
    ) -> dict[str, Evaluation]:
        corpora = [Corpus.for_evaluation(name, where, data) for name, where in sets.items()]
        return {c.name: evaluate(self.network, c, sets[c.name].head, output) for c in corpora}


def _read_audio(path: Path) -> tuple[np.ndarray, int]:
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    try:
        with soundfile.SoundFile(path) as file:
            if file.frames > MAX_FILE_SECONDS * file.samplerate:
                raise UserError(f"{path} is over {MAX_FILE_SECONDS} seconds long. Split it.")
            samples, rate = file.read(dtype="float32", always_2d=True).mean(axis=1), file.samplerate
    except (soundfile.LibsndfileError, TypeError) as error:
        raise UserError(f"{path} is not readable audio: {error}") from error
    if not np.isfinite(samples).all():
        raise UserError(f"{path} holds NaN or infinite samples.")
    return samples, rate
