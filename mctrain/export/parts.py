"""The three networks that sherpa-onnx takes, each with its names, metadata and trial inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from mctrain.models.conformer import Conformer
from mctrain.models.conformer_layers import LOOKAHEAD, SUBSAMPLING
from mctrain.models.encoder import Chunking
from mctrain.models.recognizer import Recognizer
from mctrain.models.transducer import Transducer

Axes = dict[str, dict[int, str]]  # for each tensor in order, its axes that vary
_ROWS = {0: "N"}


@dataclass(frozen=True)
class Part:
    name: str
    network: nn.Module
    inputs: Axes
    outputs: Axes
    trials: Sequence[tuple[Tensor, ...]]  # it is traced on the first, and checked on the others
    metadata: dict[str, object] = field(default_factory=dict)


class _Call(nn.Module):
    def __init__(self, owner: nn.Module, function: Callable[..., object]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs)


def offline_encoder(model: Recognizer, head: Transducer) -> Part:
    def encode(features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        # The runtime may pass a clip too short for the convolutions.
        padded = nn.functional.pad(model.normalized(features), (0, 0, 0, SUBSAMPLING + LOOKAHEAD))
        frames = model.encoder.output_lengths(lengths)
        return head.encoder_projection(model.encoder(padded, lengths))[:, : frames.max()], frames

    trials = [
        (_features(model, len(own), max(own)), torch.tensor(own))
        for own in ([100, 90], [17], [293, 41, 160], [6000])
    ]
    outputs = {"encoder_out": {0: "N", 1: "T_out"}, "encoder_out_lens": _ROWS}
    inputs = {"x": {0: "N", 1: "T"}, "x_lens": _ROWS}
    return Part(
        "encoder", _Call(model, encode), inputs, outputs, trials, {"model_type": "conformer"}
    )


def streaming_encoder(
    model: Recognizer, encoder: Conformer, head: Transducer, chunking: Chunking
) -> Part:
    shift = SUBSAMPLING * chunking.frames
    size = shift + LOOKAHEAD

    def step(
        features: Tensor, attended: Tensor, convolved: Tensor, seen: Tensor
    ) -> tuple[Tensor, ...]:
        lengths = torch.full_like(seen, size)
        encoded, *caches = encoder.step(
            model.normalized(features), lengths, attended, convolved, seen
        )
        return head.encoder_projection(encoded), *caches

    def trial(*chunks_seen: int) -> tuple[Tensor, ...]:
        rows = len(chunks_seen)
        caches = (torch.randn_like(c.repeat(1, 1, rows, 1)) for c in encoder.first_caches(chunking))
        return _features(model, rows, size), *caches, shift * torch.tensor(chunks_seen)

    metadata: dict[str, object] = {
        "model_type": "conformer",
        "T": size,
        "decode_chunk_len": shift,
        "num_encoder_layers": len(encoder.layers),
        "left_context": chunking.left,
        "encoder_dim": encoder.width,
        "pad_length": LOOKAHEAD,
        "cnn_module_kernel": encoder.past_convolved + 1,
    }
    inputs = {
        "x": _ROWS,
        "attention_cache": {2: "N"},
        "convolution_cache": {2: "N"},
        "processed_frames": _ROWS,
    }
    outputs = {
        "encoder_out": _ROWS,
        "next_attention_cache": {2: "N"},
        "next_convolution_cache": {2: "N"},
    }
    return Part(
        "encoder",
        _Call(model, step),
        inputs,
        outputs,
        [trial(1, 2), trial(0), trial(1, 0, 500)],
        metadata,
    )


def decoder(head: Transducer) -> Part:
    vocabulary, predictor = head.joiner.out_features, head.predictor
    trials = [(predictor.contexts(torch.randint(1, vocabulary, (1, n)))[0],) for n in (1, 0, 6)]
    metadata: dict[str, object] = {"vocab_size": vocabulary, "context_size": predictor.context}
    return Part(
        "decoder", _Call(head, predictor), {"y": _ROWS}, {"decoder_out": _ROWS}, trials, metadata
    )


def joiner(head: Transducer) -> Part:
    trials = [tuple(torch.randn(2, rows, head.joiner.in_features)) for rows in (2, 1, 7)]
    inputs = {"encoder_out": _ROWS, "decoder_out": _ROWS}
    return Part(
        "joiner",
        _Call(head, head.join),
        inputs,
        {"logit": _ROWS},
        trials,
        {"joiner_dim": head.joiner.in_features},
    )


def _features(model: Recognizer, rows: int, frames: int) -> Tensor:
    return model.input_mean + model.input_std * torch.randn(rows, frames, len(model.input_mean))
