"""A trained model, as `mctrain.load` gives it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from torch import Tensor

from mctrain.data.source import EvaluationSet
from mctrain.decoding.hypothesis import Hypothesis
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.inference.alignment.result import Alignment
from mctrain.inference.reading import Audio, Samples, input_blocks, seconds_of, whole_input
from mctrain.inference.speech_gate import SpeechGate
from mctrain.inference.stream import Stream
from mctrain.inference.transcription import Transcriber
from mctrain.models.checkpoint import read_checkpoint, unpack
from mctrain.models.recognizer import Recognizer

File = str | PathLike[str]
Recording = File | np.ndarray | Tensor


@dataclass(frozen=True)
class Model:
    """Audio may have any sample rate, and its channels are mixed down."""

    network: Recognizer
    evaluation_sets: dict[str, EvaluationSet]  # its run's test sets, else validation sets

    @classmethod
    def load(cls, path: File, device: str = "cpu") -> Self:
        """Read the checkpoint or run folder at `path` onto `device`."""
        checkpoint = read_checkpoint(path := Path(path).expanduser())
        sets = msgspec.convert(checkpoint["evaluation_sets"], dict[str, EvaluationSet])
        return cls(unpack(checkpoint, path).to(device).eval(), sets)

    @property
    def heads(self) -> list[str]:
        return [head.name for head in self.network.spec.heads]

    def transcribe(
        self,
        audio: Recording,
        head: str | None = None,
        *,
        sample_rate: int | None = None,
        **search: Any,
    ) -> Hypothesis:
        """Recognise a recording of any length.

        Args:
            audio: A file, or samples as a numpy array or a tensor.
            head: Its name. A model with one head needs none.
            sample_rate: In Hz. Samples need it, and a file has its own.
            search: Fields of `SearchConfig`, such as `beam` and `phrases`.
        """
        [result] = self.transcribe_all([audio], head, sample_rate=sample_rate, **search)
        if isinstance(result, UserError):
            raise result
        return result

    def transcribe_all(
        self,
        audio: Iterable[Recording],
        head: str | None = None,
        times: bool = True,
        *,
        sample_rate: int | None = None,
        **search: Any,
    ) -> Iterator[Hypothesis | UserError]:
        """Recognise many recordings, in batches. One that cannot be read gives the reason instead.

        Args:
            audio: Files, or else arrays. It is read lazily, and results come in its order.
            head: Its name. A model with one head needs none.
            times: Whether to time the words.
            sample_rate: In Hz, of all the arrays.
            search: Fields of `SearchConfig`, such as `beam` and `phrases`.
        """
        if isinstance(audio, str | PathLike | np.ndarray | Tensor):
            raise UserError("transcribe_all takes a list of recordings. For one, use transcribe.")

        def blocks(recording: Recording, gate: SpeechGate | None) -> Iterator[Tensor]:
            yield from input_blocks(_audio(recording, sample_rate), self.network.frontend, gate)

        chosen = Search(self.network.head(head), SearchConfig(**search))
        transcriber = Transcriber(self.network, chosen, times)
        checked = (_with_rate_checked(recording, sample_rate) for recording in audio)
        return transcriber.inputs(transcriber.gated(partial(blocks, one)) for one in checked)

    def stream(
        self,
        head: str | None = None,
        chunk_ms: int = 320,
        left_context_ms: int = SearchConfig.left_context_ms,
        sample_rate: int = 16000,
    ) -> Stream:
        """Start recognising audio that arrives bit by bit.

        Args:
            head: Its name. A model with one head needs none.
            chunk_ms: How much audio the encoder takes at each step.
            left_context_ms: How much earlier audio it attends to.
            sample_rate: In Hz, of the samples that will be pushed.
        """
        chunking = self.network.encoder.chunking(chunk_ms, left_context_ms)
        return Stream(self.network, self.network.head(head), chunking, sample_rate)

    def align(
        self,
        audio: Recording,
        text: str,
        head: str | None = None,
        output: str | None = None,
        *,
        sample_rate: int | None = None,
    ) -> Alignment:
        """Find when each word of a transcript is spoken.

        Args:
            audio: A file, or samples as a numpy array or a tensor.
            text: The transcript, as it was written.
            head: Its name. A model with one head needs none.
            output: timing, transducer, ctc or mmi. By default, the first that the head has.
            sample_rate: In Hz. Samples need it, and a file has its own.
        """
        # This loads numba, as plain text need not.
        from mctrain.inference.alignment.aligner import Aligner

        aligner = Aligner.of(self.network, head, output)
        source = _audio(_with_rate_checked(audio, sample_rate), sample_rate)
        seconds = seconds_of(source)
        try:
            [result] = aligner.align([aligner.prepare(text, seconds, partial(whole_input, source))])
            if isinstance(result, UserError):
                raise result
        except UserError as error:
            name = source if isinstance(source, Path) else "the samples"
            raise UserError(f"cannot align {name}: {error}") from error
        return result.as_written(text, aligner.head.rules)


def _with_rate_checked(recording: Recording, sample_rate: int | None) -> Recording:
    """A fault here is of the call, and not of one recording among many."""
    is_file = isinstance(recording, str | PathLike)
    if is_file and sample_rate is not None:
        raise UserError(f"sample_rate is for arrays, and the file {recording} has its own.")
    if not is_file and sample_rate is None:
        raise UserError("an array of samples needs its rate, such as sample_rate=16000.")
    return recording


def _audio(recording: Recording, sample_rate: Any) -> Audio:
    if isinstance(recording, str | PathLike):
        return Path(recording)
    return Samples.of(recording, sample_rate)
