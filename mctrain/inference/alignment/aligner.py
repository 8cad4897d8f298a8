"""Finds when each token of a known text is spoken."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from mctrain.decoding.hypothesis import Hypothesis
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.frontend import Frontend
from mctrain.inference.alignment import long_audio
from mctrain.inference.alignment.result import Alignment
from mctrain.inference.alignment.transcript import Transcript
from mctrain.inference.alignment.wildcards import (
    free_wildcard_arcs,
    with_unspelled_words,
    with_wildcard,
    without_wildcard_score,
)
from mctrain.inference.encoding import Encoded, Padded, encode_joined, like_lengths
from mctrain.inference.transcription import Transcriber
from mctrain.kernels import kernels_for
from mctrain.lattice import TokenPath, ctc_paths, transducer_paths
from mctrain.models.head import Head, Output
from mctrain.models.recognizer import Recognizer
from mctrain.models.timing import Timing
from mctrain.models.transducer import Transducer

_WHOLE_SECONDS, _PARTS_AT_ONCE = 300, 8  # a longer utterance is aligned in parts
# Frames times tokens, which memory follows. A transducer keeps several values for each.
_MAX_CELLS, _MAX_TRANSDUCER_CELLS = 150_000_000, 35_000_000
_LOGITS_AT_ONCE = 2**21
_PRETRAINED_BAND = 12  # with its thousands of tokens, all cells would cost as much as the encoder
_BATCHES_AT_ONCE = 4  # of the encoder's


@dataclass(frozen=True)
class Spoken:
    """An utterance that is ready to be aligned."""

    inputs: Tensor
    transcript: Transcript
    seconds: float


@dataclass(frozen=True)
class Aligner:
    """An utterance that cannot be aligned gives a UserError in its alignment's place."""

    model: Recognizer
    head: Head
    output: Output | Timing

    @classmethod
    def of(cls, model: Recognizer, head: str | None, output: str | None = None) -> "Aligner":
        """The aligner of `model`'s `head`. `output` is by default its timing, else its first."""
        chosen = model.head(head)
        if chosen.timing and output in (None, "timing"):
            return cls(model, chosen, chosen.timing)
        return cls(model, chosen, chosen.output(output))

    def prepare(self, text: str, seconds: float, load: Callable[[Frontend], Tensor]) -> Spoken:
        """An utterance of `seconds` with the transcript `text`, whose audio `load` reads.

        Raises if it cannot be read, or before reading if its text has no words.
        """
        transcript = Transcript.of(text, self.head.rules, self.head.tokenizer)
        if not transcript.tokens:
            raise UserError("its text has no words.")
        return Spoken(load(self.model.frontend), transcript, seconds)

    @torch.inference_mode()
    def align(self, items: Sequence[Spoken]) -> list[Alignment | UserError]:
        """An alignment for each of `items`, with the words as the head's rules give them."""
        is_whole = [item.seconds <= _WHOLE_SECONDS and self._fits(item) for item in items]
        results = iter(self._align_whole(list(compress(items, is_whole))))
        return [
            next(results) if whole else self._align_in_parts(item)
            for item, whole in zip(items, is_whole, strict=True)
        ]

    def _fits(self, item: Spoken) -> bool:
        cells = round(item.seconds / self.model.encoder.frame_seconds) * len(item.transcript.tokens)
        if not isinstance(self.output, Transducer):
            return cells <= _MAX_CELLS
        return cells * max(1, len(self.output.durations)) <= _MAX_TRANSDUCER_CELLS

    def _align_in_parts(self, item: Spoken) -> Alignment | UserError:
        model, tokenizer, tokens = self.model, self.head.tokenizer, item.transcript.tokens
        transcriber = Transcriber(model, Search(self.head, SearchConfig(beam=1)))
        [hypothesis] = transcriber.inputs([[item.inputs]])
        inner = long_audio.splits(tokens, tokenizer, cast(Hypothesis, hypothesis).words)
        rows, unspelled = model.frontend.rows_per_frame, iter(item.transcript.unspelled)
        parts, starts = [], []
        for start, end in long_audio.spans(inner, len(tokens), len(item.inputs) // rows + 1):
            ids = tokens[start.token : end.token]
            transcript = Transcript(ids, list(islice(unspelled, ids.count(tokenizer.unknown))))
            first, last = (min(s.frame / FRAMES_PER_SECOND, item.seconds) for s in (start, end))
            inputs = item.inputs[start.frame * rows : end.frame * rows]
            if not self._fits(part := Spoken(inputs, transcript, last - first)):
                return UserError(
                    f"its text and its speech never agree from {first:,.0f} s to {last:,.0f} s, "
                    "which is too much to align at once. `mctrain segment` takes a rough text."
                )
            parts.append(part)
            starts.append(start)
        alignments: list[Alignment] = []
        for n in range(0, len(parts), _PARTS_AT_ONCE):
            for result in self._align_whole(parts[n : n + _PARTS_AT_ONCE]):
                if isinstance(result, UserError):
                    seconds = starts[len(alignments)].frame / FRAMES_PER_SECOND
                    return UserError(f"in the part from {seconds:,.0f} s, {result}")
                alignments.append(result)
        return long_audio.joined(alignments, starts, model.encoder.frame_seconds)

    def _align_whole(self, items: Sequence[Spoken]) -> list[Alignment | UserError]:
        encoded = encode_joined(self.model, [item.inputs for item in items])
        tokens = [item.transcript.tokens for item in items]
        results = self.align_encoded(encoded, tokens, [item.seconds for item in items])
        for n, (item, result) in enumerate(zip(items, results, strict=True)):
            if (unspelled := item.transcript.unspelled) and isinstance(result, Alignment):
                loudness = self.model.frontend.loudness(item.inputs).numpy()
                loudness = loudness[: int(item.seconds * FRAMES_PER_SECOND)]
                spikes = not isinstance(self.output, Timing)
                results[n] = with_unspelled_words(result, unspelled, loudness, spikes)
        return results

    def align_encoded(
        self, encoded: Sequence[Encoded], tokens: Sequence[Sequence[int]], seconds: Sequence[float]
    ) -> list[Alignment | UserError]:
        """As `align`, from each utterance's `encoded` frames, `tokens` and length in `seconds`."""
        results: list[Alignment | UserError] = [
            UserError(f"its {len(item.frames)} frames are too few for its {len(ids)} tokens.")
            for item, ids in zip(encoded, tokens, strict=True)
        ]
        frame_seconds, tokenizer = self.model.encoder.frame_seconds, self.head.tokenizer
        for batch in like_lengths(self.model, [item.inputs for item in encoded], _BATCHES_AT_ONCE):
            if rows := [row for row in batch if len(encoded[row].frames)]:
                paths = self._paths([encoded[row] for row in rows], [tokens[row] for row in rows])
                for row, path in zip(rows, paths, strict=True):
                    if path:
                        path = path.later(encoded[row].first_frame)
                        results[row] = Alignment.along(
                            path, tokens[row], tokenizer, frame_seconds, seconds[row]
                        )
        return results

    def _paths(self, items: list[Encoded], tokens: list[Sequence[int]]) -> list[TokenPath | None]:
        output, batch, device = self.output, Padded.of(items), self.model.device
        targets = pad_sequence([torch.tensor(ids, dtype=torch.int64) for ids in tokens], True)
        lengths = batch.lengths, torch.tensor(list(map(len, tokens)))
        is_wildcard = targets == (wildcard := self.head.tokenizer.unknown)
        if isinstance(output, Transducer):
            sides = output.encoder_projection(batch.frames), output.predictor.along(targets)
            if output.spec.has_simple or is_wildcard.any():
                arcs = _all_arcs(output, *sides, targets.to(device))
            else:
                arcs = output.losses(
                    *sides, targets, *lengths, band=_PRETRAINED_BAND, variant=output.variant
                ).arcs
            if is_wildcard.any():
                free_wildcard_arcs(arcs, is_wildcard.to(device))
            return transducer_paths(arcs, None, *lengths, output.variant, output.durations)
        log_probs, prior = output(batch.frames), None
        if isinstance(output, Timing):
            loudness = pad_sequence([self.model.frontend.loudness(i.inputs) for i in items], True)
            prior = output.blank_prior(loudness.to(device), log_probs.shape[1])
        topology = "standard" if isinstance(output, Timing) else output.topology
        if not is_wildcard.any():
            return ctc_paths(log_probs, targets, *lengths, topology, prior)
        log_probs = with_wildcard(log_probs, prior, wildcard)
        paths = ctc_paths(log_probs, targets, *lengths, topology, prior)
        columns = zip(
            paths, is_wildcard.numpy(), log_probs[..., wildcard].cpu().numpy(), strict=True
        )
        return [path and without_wildcard_score(path, *rest) for path, *rest in columns]


def _all_arcs(
    model: Transducer, encoder_out: Tensor, predictor_out: Tensor, targets: Tensor
) -> Tensor:
    """(2+D, B, T, U+1): the unpruned lattice, whose logits are never all held at once."""
    labels, arc_scores = pad(targets, (0, 1))[:, None], kernels_for(targets.device).arc_scores
    arcs = encoder_out.new_empty(2 + len(model.durations), *encoder_out.shape[:2], labels.shape[2])
    step = max(1, _LOGITS_AT_ONCE // (labels.numel() * model.joiner.out_features))
    for frames, part in zip(encoder_out.split(step, 1), arcs.split(step, 2), strict=True):
        hidden = model.hidden(frames[:, :, None], predictor_out[:, None])
        logits = model.joiner(hidden)
        scores = arc_scores(logits.flatten(0, 2), labels.expand(logits.shape[:3]).flatten())
        part[:2] = scores[:2].view_as(part[:2])
        if model.durations:
            part[2:] = model.duration_joiner(hidden).log_softmax(3).movedim(3, 0)
    return arcs
