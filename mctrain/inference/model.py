"""A trained model, as `mctrain.load` gives it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec

from mctrain.data.source import EvaluationSet
from mctrain.decoding.hypothesis import Hypothesis
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.inference.alignment.result import Alignment
from mctrain.inference.reading import seconds_of, whole_input
from mctrain.inference.stream import Stream
from mctrain.inference.transcription import Transcriber
from mctrain.models.checkpoint import read_checkpoint, unpack
from mctrain.models.recognizer import Recognizer

File = str | PathLike[str]


@dataclass(frozen=True)
class Model:
    """Audio files may have any sample rate, and their channels are mixed down."""

    network: Recognizer
    evaluation_sets: dict[str, EvaluationSet]  # its run's test sets, else validation sets

    @classmethod
    def load(cls, path: File, device: str = "cpu") -> Self:
        checkpoint = read_checkpoint(Path(path))
        sets = msgspec.convert(checkpoint["evaluation_sets"], dict[str, EvaluationSet])
        return cls(unpack(checkpoint, Path(path)).to(device).eval(), sets)

    @property
    def heads(self) -> list[str]:
        return [head.name for head in self.network.spec.heads]

    def transcribe(self, audio: File, head: str | None = None, **search: Any) -> Hypothesis:
        """Recognise a file of any length. `search` takes the fields of `SearchConfig`."""
        [found] = self.transcribe_all([audio], head, **search)
        if isinstance(found, UserError):
            raise found
        return found

    def transcribe_all(
        self, audio: Iterable[File], head: str | None = None, times: bool = True, **search: Any
    ) -> Iterator[Hypothesis | UserError]:
        """Recognise many files, in batches. One that cannot be read gives the reason instead."""
        chosen = Search(self.network.head(head), SearchConfig(**search))
        return Transcriber(self.network, chosen, times).files(map(Path, audio))

    def stream(
        self,
        head: str | None = None,
        chunk_ms: int = 320,
        left_context_ms: int = SearchConfig.left_context_ms,
        sample_rate: int = 16000,
    ) -> Stream:
        """Start recognising audio that arrives in pieces."""
        chunking = self.network.encoder.chunking(chunk_ms, left_context_ms)
        return Stream(self.network, self.network.head(head), chunking, sample_rate)

    def align(
        self, audio: File, text: str, head: str | None = None, output: str | None = None
    ) -> Alignment:
        """Find when each word of `text` is spoken.

        `output` is timing, transducer, ctc or mmi. By default it is the first that the head has.
        """
        from mctrain.inference.alignment.aligner import (
            Aligner,  # which loads numba, as plain text need not
        )

        aligner, path = Aligner.of(self.network, head, output), Path(audio)
        seconds = seconds_of(path)
        try:
            [found] = aligner.align([aligner.prepare(text, seconds, partial(whole_input, path))])
            if isinstance(found, UserError):
                raise found
        except UserError as error:
            raise UserError(f"cannot align {path}: {error}") from error
        return found.as_written(text, aligner.head.rules)
