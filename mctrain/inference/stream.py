"""Recognises audio as it arrives, in the same time and memory for each chunk."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import pad

from mctrain.decoding.greedy import GreedyState, greedy
from mctrain.decoding.hypothesis import Hypothesis
from mctrain.errors import UserError, require
from mctrain.features.stream import FeatureStream
from mctrain.models.conformer import Conformer
from mctrain.models.conformer_layers import LOOKAHEAD, SUBSAMPLING
from mctrain.models.encoder import Chunking
from mctrain.models.head import Head
from mctrain.models.recognizer import Recognizer
from mctrain.models.transducer import Transducer
from mctrain.text import BLANK


class Stream:
    """Greedy search, so a partial result only ever grows."""

    def __init__(self, model: Recognizer, head: Head, chunking: Chunking, sample_rate: int) -> None:
        require(1000 <= sample_rate <= 10**6, "sample_rate", "from 1,000 to 1,000,000", sample_rate)
        encoder, output = model.encoder, head.output()
        if not (isinstance(encoder, Conformer) and isinstance(output, Transducer)):
            raise UserError(f"head {head.name} has no transducer output, which a stream needs.")
        self._model, self._encoder = model, encoder
        self._output, self._tokenizer = output, head.tokenizer
        self._features: FeatureStream | None = FeatureStream(model.frontend, sample_rate)
        self._shift = SUBSAMPLING * chunking.frames
        self._waiting, self._seen = torch.zeros(0, model.frontend.mel_bins), 0
        self._caches = encoder.first_caches(chunking)
        self._state: GreedyState | None = None
        self._tokens: list[int] = []
        self._known_text, self._known_tokens = "", 0

    def push(self, samples: ArrayLike) -> str:
        """Take any number of mono samples, from -1 to 1 or 16-bit. Returns the text so far."""
        values = np.asarray(samples)
        if values.dtype == np.int16:
            values = values / 2**15
        if values.ndim != 1 or values.dtype.kind != "f" or not np.isfinite(values).all():
            raise UserError(
                f"samples must be a row of finite floats or int16, but are {values.dtype} of shape "
                f"{values.shape}."
            )
        self._decode(values.astype(np.float32), last=False)
        return self._text()

    def finish(self) -> Hypothesis:
        """End the audio, and return the final result."""
        self._decode(np.zeros(0, np.float32), last=True)
        self._features = None
        return Hypothesis(self._text(), tuple(self._tokens))

    @torch.inference_mode()
    def _decode(self, samples: np.ndarray, last: bool) -> None:
        if self._features is None:
            raise UserError("this stream has finished. Start another.")
        self._waiting = torch.cat([self._waiting, self._features.push(samples, last)])
        while len(self._waiting) >= (SUBSAMPLING if last else self._shift) + LOOKAHEAD:
            encoded = self._encode(self._waiting[: self._shift + LOOKAHEAD])
            lengths, unknown = torch.tensor([encoded.shape[1]]), self._tokenizer.unknown
            emitted, self._state = greedy(self._output, encoded, lengths, unknown, self._state)
            self._tokens += emitted[emitted != BLANK].tolist()
            self._waiting, self._seen = self._waiting[self._shift :], self._seen + self._shift

    def _encode(self, inputs: Tensor) -> Tensor:
        lengths, device = torch.tensor([len(inputs)]), self._model.device
        whole = pad(inputs, (0, 0, 0, self._shift + LOOKAHEAD - len(inputs)))[None].to(device)
        seen = torch.tensor([self._seen], device=device)
        encoded, attended, convolved = self._encoder.step(
            self._model.normalized(whole), lengths, *self._caches, seen
        )
        self._caches = attended, convolved
        return encoded[:, : int(self._encoder.output_lengths(lengths))]

    def _text(self) -> str:
        """Only the new tokens are decoded, after one old one so that a space between them shows."""
        decode, start = self._tokenizer.decode, max(0, self._known_tokens - 1)
        old = decode(self._tokens[start : self._known_tokens])
        self._known_text += decode(self._tokens[start:])[len(old) :]
        spoken = (n + 1 for n in range(start, len(self._tokens)) if decode(self._tokens[n : n + 1]))
        self._known_tokens = max(spoken, default=self._known_tokens)
        return self._known_text
