"""The networks that sherpa-onnx takes, each with its names, metadata and trial inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from mctrain.models.conformer import Conformer
from mctrain.models.conformer_layers import LOOKAHEAD, SUBSAMPLING
from mctrain.models.ctc_output import CtcOutput
from mctrain.models.encoder import Chunking
from mctrain.models.predictors import StatelessPredictor
from mctrain.models.recognizer import Recognizer
from mctrain.models.transducer import Transducer

Axes = dict[str, dict[int, str]]  # for each tensor in order, its axes that vary
ROWS = {0: "N"}
TRANSDUCER_FILES, CTC_FILE = ("encoder", "decoder", "joiner"), "model"  # without their suffixes


@dataclass(frozen=True)
class Part:
    name: str
    network: nn.Module
    inputs: Axes
    outputs: Axes
    trials: Sequence[tuple[Tensor, ...]]  # it is traced on the first, and checked on the others
    metadata: dict[str, object] = field(default_factory=dict)


class Call(nn.Module):
    """A function as a network, whose weights are those of `owner`."""

    def __init__(self, owner: nn.Module, function: Callable[..., object]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs)


def offline_encoder(model: Recognizer, name: str, projection: nn.Module, model_type: str) -> Part:
    """The encoder, followed by a transducer's `projection` or by a CTC output."""

    def encode(features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        # The runtime may pass a clip too short for the convolutions.
        padded = nn.functional.pad(model.normalized(features), (0, 0, 0, SUBSAMPLING + LOOKAHEAD))
        frames = model.encoder.output_lengths(lengths)
        return projection(model.encoder(padded, lengths)[:, : frames.max()]), frames

    trials = [
        (_features(model, len(lengths), max(lengths)), torch.tensor(lengths))
        for lengths in ([100, 90], [17], [293, 41, 160], [6000])
    ]
    outputs = {"encoder_out": {0: "N", 1: "T_out"}, "encoder_out_lens": ROWS}
    inputs = {"x": {0: "N", 1: "T"}, "x_lens": ROWS}
    return Part(name, Call(model, encode), inputs, outputs, trials, {"model_type": model_type})


def streaming_encoder(
    model: Recognizer, encoder: Conformer, projection: nn.Module, chunking: Chunking
) -> Part:
    """One chunk's step, with the states of the runtime's `conformer` transducer."""
    shift = SUBSAMPLING * chunking.frames
    size = shift + LOOKAHEAD

    def step(
        features: Tensor, attended: Tensor, convolved: Tensor, seen: Tensor
    ) -> tuple[Tensor, ...]:
        lengths = torch.full_like(seen, size)
        encoded, *caches = encoder.step(
            model.normalized(features), lengths, attended, convolved, seen
        )
        return projection(encoded), *caches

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
        "x": ROWS,
        "attention_cache": {2: "N"},
        "convolution_cache": {2: "N"},
        "processed_frames": ROWS,
    }
    outputs = {
        "encoder_out": ROWS,
        "next_attention_cache": {2: "N"},
        "next_convolution_cache": {2: "N"},
    }
    return Part(
        "encoder",
        Call(model, step),
        inputs,
        outputs,
        [trial(1, 2), trial(0), trial(1, 0, 500)],
        metadata,
    )


def streaming_ctc(
    model: Recognizer, encoder: Conformer, output: CtcOutput, chunking: Chunking
) -> Part:
    """The same step, with the states of a one-layer `zipformer2` CTC model.

    The runtime only makes those states as zeros, and stacks them. So two of them can carry our
    caches, with all layers side by side, and the others pass through.
    """
    plain = streaming_encoder(model, encoder, output, chunking)
    layers, width, past = len(encoder.layers), encoder.width, encoder.past_convolved
    shift, left = SUBSAMPLING * chunking.frames, chunking.left

    def packed(attended: Tensor, convolved: Tensor) -> tuple[Tensor, Tensor]:
        keys = attended.permute(1, 2, 0, 3).reshape(left, -1, layers * width)
        return keys, convolved.permute(2, 0, 1, 3).flatten(1).unflatten(1, (2, -1))

    def step(features: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        keys, nonlinear, value1, value2, conv1, conv2, embedding, seen = states
        attended = keys.reshape(left, -1, layers, width).permute(2, 0, 1, 3)
        convolved = conv1.flatten(1).unflatten(1, (layers, past, width)).permute(1, 2, 0, 3)
        log_probs, *caches = plain.network(features, attended, convolved, seen)
        keys, conv1 = packed(*caches)
        log_probs = log_probs.reshape(-1, chunking.frames, output.logits.out_features)
        unused = [-state for state in (nonlinear, value1, value2, conv2, embedding)]
        return log_probs, keys, *unused[:3], conv1, *unused[3:], seen + shift

    def trial(
        features: Tensor, attended: Tensor, convolved: Tensor, seen: Tensor
    ) -> tuple[Tensor, ...]:
        (keys, conv), rows = packed(attended, convolved), len(seen)
        shapes = (
            (1, rows, left, 1),
            (left, rows, 1),
            (left, rows, 1),
            conv.shape,
            (rows, 128, 3, 19),
        )
        unused = list(map(torch.zeros, shapes))
        return features, keys, *unused[:3], conv, *unused[3:], seen

    metadata: dict[str, object] = {
        "model_type": "zipformer2",
        "T": shift + LOOKAHEAD,
        "decode_chunk_len": shift,
        "num_encoder_layers": 1,
        "num_heads": 1,
        "left_context_len": left,
        "query_head_dims": layers * width,
        "value_head_dims": 1,
        "encoder_dims": 2,
        "cnn_module_kernels": layers * past * width,  # a cache is (N, encoder_dims, this / 2)
    }
    states = {name: {1: "N"} for name in ("key", "nonlin_attn", "val1", "val2")}
    states |= dict.fromkeys(("conv1", "conv2", "embed", "processed_frames"), ROWS)
    outputs = {"log_probs": ROWS} | {f"next_{name}": axes for name, axes in states.items()}
    trials = [trial(*inputs) for inputs in plain.trials]
    return Part(CTC_FILE, Call(model, step), {"x": ROWS} | states, outputs, trials, metadata)


def decoder(predictor: StatelessPredictor) -> Part:
    vocabulary = predictor.embedding.num_embeddings
    trials = [(predictor.contexts(torch.randint(1, vocabulary, (1, n)))[0],) for n in (1, 0, 6)]
    metadata: dict[str, object] = {"vocab_size": vocabulary, "context_size": predictor.context}
    return Part("decoder", predictor, {"y": ROWS}, {"decoder_out": ROWS}, trials, metadata)


def joiner(head: Transducer) -> Part:
    trials = [tuple(torch.randn(2, rows, head.joiner.in_features)) for rows in (2, 1, 7)]
    inputs = {"encoder_out": ROWS, "decoder_out": ROWS}
    return Part(
        "joiner",
        Call(head, head.join),
        inputs,
        {"logit": ROWS},
        trials,
        {"joiner_dim": head.joiner.in_features},
    )


def _features(model: Recognizer, rows: int, frames: int) -> Tensor:
    return model.input_mean + model.input_std * torch.randn(rows, frames, len(model.input_mean))
