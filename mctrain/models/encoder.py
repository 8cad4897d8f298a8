"""What the rest of the program asks of an encoder."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from mctrain.errors import UserError, require

if TYPE_CHECKING:  # so that an encoder can be imported without the audio libraries
    from mctrain.features.frontend import Frontend

_MAX_MS = 60_000


@dataclass(frozen=True)
class Chunking:
    """In frames of the output. A frame sees its own chunk, and `left` frames before that."""

    frames: int
    left: int


class EncoderConfig(ABC):
    """An encoder's settings: a frozen dataclass with a `kind`, which checkpoints store."""

    kind: str
    # Whether its state dict is all that it has, so that loading need not first draw random weights.
    stores_all_state: ClassVar[bool] = False

    @abstractmethod
    def build(self, mel_bins: int) -> "Encoder":
        """A new encoder for features of `mel_bins` bins."""

    def settings(self) -> dict[str, Any]:
        """Its fields as a config has them, which is without those that `resolved` fills in."""
        # `vars` would miss the defaults of fields that an older checkpoint does not have.
        return asdict(cast(Any, self))

    def resolved(self) -> Self:
        """With all that `build` needs, where some of it is first fetched from elsewhere."""
        return self

    def pretrained_state_dict(self) -> dict[str, Tensor] | None:
        """The weights that a new model starts from, if the encoder is pretrained."""
        return None


class Encoder(nn.Module, ABC):
    """An utterance's output must depend on neither its batch nor its padding."""

    takes: Literal["fbank", "waveform"]
    frame_seconds: float  # of its output
    width: int  # D
    sample_rate: int | None = None  # if it takes no other
    streams = False  # whether it takes a chunking
    marks_word_ends = False  # whether it may have learnt to say a space after each word
    uses_cudnn = False  # which plans for over a second for each new shape, but which an RNN needs

    @abstractmethod
    def output_lengths(self, input_lengths: Tensor) -> Tensor:
        """How many frames it gives. A very short input may give none."""

    @abstractmethod
    def forward(
        self, inputs: Tensor, input_lengths: Tensor, chunking: Chunking | None = None
    ) -> Tensor:
        """(B, frames, bins) or (B, samples) -> (B, T, D), with anything in the padding."""

    def sample_chunking(self) -> Chunking | None:
        """Samples a chunk size and a left context for dynamic chunk training."""
        return None

    def checkpoint_activations(self) -> None:
        """From now on, recompute activations in the backward pass and do not keep them."""
        raise UserError(f"{type(self).__name__} has no step.activation_checkpointing. Turn it off.")

    def adaptable(self) -> nn.Module:
        """The part whose linear layers get low-rank adapters."""
        raise UserError(f"{type(self).__name__} takes no adapters. Use finetune=heads or full.")

    def chunking(self, chunk_ms: int, left_context_ms: int) -> Chunking:
        """The chunking for a chunk and a left context in milliseconds."""
        if not self.streams:
            raise UserError("this model cannot stream. Train one with encoder.streaming=true.")
        pair = round(2000 * self.frame_seconds)
        for name, value in (("the chunk", chunk_ms), ("the left context", left_context_ms)):
            fits = isinstance(value, int) and 0 < value <= _MAX_MS and value % pair == 0
            require(fits, name, f"a whole multiple of {pair} ms, at most {_MAX_MS:,}", value)
        return Chunking(2 * chunk_ms // pair, 2 * left_context_ms // pair)

    def frames_in(self, frontend: "Frontend", seconds: np.ndarray) -> np.ndarray:
        """How many frames it gives for audio of these durations."""
        return self.output_lengths(torch.from_numpy(frontend.lengths(seconds))).numpy()
