"""From audio files to words, in memory that depends on neither their number nor their length."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from typing import cast

import torch
from torch import Tensor

from mctrain.decoding.hypothesis import Hypothesis
from mctrain.decoding.search import Search
from mctrain.errors import UserError
from mctrain.inference.alignment.result import Alignment
from mctrain.inference.encoding import Encoded, Padded, encode
from mctrain.inference.long_form import joined, own_words
from mctrain.inference.read_ahead import read_ahead
from mctrain.inference.segments import Segment, split_at_pauses
from mctrain.inference.speech_gate import GatedBlocks, SpeechGate
from mctrain.models.recognizer import Recognizer

# Sorted by length together, and searched together. On a GPU a search costs by its steps alone.
_CPU_GROUP_SECONDS, _DEVICE_GROUP_SECONDS = 900, 5400
_SEGMENTS_AHEAD = 4  # of each utterance that is read in parallel
_Group = list[tuple[int, Segment | UserError]]  # each with the number of its utterance


@dataclass(frozen=True)
class Transcriber:
    model: Recognizer
    search: Search
    with_times: bool = True

    def gated(self, read: Callable[[SpeechGate | None], Iterable[Tensor]]) -> Iterable[Tensor]:
        """An utterance for `inputs`, from a `read` that gives its samples to a gate, if any."""
        # A stream cannot wait for the end of a segment, and so has no detector.
        if self.search.config.chunk_ms or not self.search.config.detect_speech:
            return read(None)
        return GatedBlocks(read(gate := SpeechGate()), gate)

    def inputs(self, utterances: Iterable[Iterable[Tensor]]) -> Iterator[Hypothesis | UserError]:
        """Each utterance is consecutive blocks of the encoder's input, and may raise UserError.

        Of `GatedBlocks`, a segment without speech gives no words.
        """
        decoded = chain.from_iterable(map(self._decode, self._groups(utterances)))
        for _, numbered in groupby(decoded, key=lambda item: item[0]):
            parts = [part for _, part in numbered]
            if len(parts) == 1 or isinstance(parts[-1], UserError):
                yield parts[-1]
            else:
                yield joined(cast(list[Hypothesis], parts), self.search.head.tokenizer)

    def _groups(self, utterances: Iterable[Iterable[Tensor]]) -> Iterator[_Group]:
        group: _Group = []
        seconds, device = 0.0, self.model.device
        limit = _CPU_GROUP_SECONDS if device.type == "cpu" else _DEVICE_GROUP_SECONDS
        for number, segments in enumerate(read_ahead(self._start_reading, utterances, device)):
            for segment in segments:
                group.append((number, segment))
                if isinstance(segment, Segment):
                    seconds += max(self.model.frontend.seconds(segment.inputs), 0.1)
                if seconds > limit:
                    yield group
                    group, seconds = [], 0
        yield group

    def _start_reading(self, blocks: Iterable[Tensor]) -> Iterator[Segment | UserError]:
        """An utterance's segments, of which the first few are read now. A fault ends them."""
        gate = blocks.gate if isinstance(blocks, GatedBlocks) else None

        def segments() -> Iterator[Segment | UserError]:
            model = self.model
            try:
                for part in split_at_pauses(blocks, model.frontend, model.spec.segment_seconds):
                    seconds = model.frontend.seconds(part.inputs)
                    yield replace(part, has_speech=not gate or gate.passes(part.start, seconds))
            except UserError as error:
                yield error

        rest = segments()
        return chain(list(islice(rest, _SEGMENTS_AHEAD)), rest)

    @torch.inference_mode()
    def _decode(self, group: _Group) -> list[tuple[int, Hypothesis | UserError]]:
        segments = [item for _, item in group if isinstance(item, Segment) and item.has_speech]
        chunking = self.search.config.chunking(self.model.encoder)
        encoded = encode(self.model, [segment.inputs for segment in segments], chunking)
        hypotheses = self.search_all(encoded)
        # Segments are joined by their words' times.
        needs_times = (self.with_times or not segment.is_whole for segment in segments)
        if timed := [n for n, needs in enumerate(needs_times) if needs and hypotheses[n].tokens]:
            alignments = self._align(
                [encoded[n] for n in timed], [hypotheses[n].tokens for n in timed]
            )
            for n, alignment in zip(timed, alignments, strict=True):
                hypotheses[n] = own_words(
                    segments[n], hypotheses[n], alignment, self.search.head.tokenizer
                )
        results = iter(hypotheses)

        def result_of(segment: Segment) -> Hypothesis:
            return next(results) if segment.has_speech else Hypothesis("", ())

        return [(n, result_of(item) if isinstance(item, Segment) else item) for n, item in group]

    def search_all(self, encoded: Sequence[Encoded]) -> list[Hypothesis]:
        """Search costs by the step, whatever the rows. So it takes all that padding allows."""
        order = sorted(range(len(encoded)), key=lambda n: -len(encoded[n].frames))
        budget = 2 * sum(len(item.frames) for item in encoded)
        hypotheses: dict[int, Hypothesis] = {}
        while order:
            size = max(1, budget // max(1, len(encoded[order[0]].frames)))
            batch = Padded.of([encoded[n] for n in order[:size]])
            hypotheses.update(zip(order, self.search(batch.frames, batch.lengths), strict=False))
            del order[:size]
        return [hypotheses[n] for n in range(len(encoded))]

    def _align(self, encoded: list[Encoded], tokens: list[tuple[int, ...]]) -> Iterator[Alignment]:
        # Imported here because it loads numba, which plain text does not need.
        from mctrain.inference.alignment.aligner import Aligner

        seconds = [self.model.frontend.seconds(item.inputs) for item in encoded]
        aligner = Aligner.of(self.model, self.search.head.name)
        finder = replace(aligner, output=self.search.output)  # which is sure to have a path
        for n, alignment in enumerate(aligner.align_encoded(encoded, tokens, seconds)):
            if isinstance(alignment, UserError):
                [alignment] = finder.align_encoded([encoded[n]], [tokens[n]], [seconds[n]])
            yield cast(Alignment, alignment)
