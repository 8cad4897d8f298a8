"""A FastConformer and its head as sherpa-onnx takes NeMo's models: time last, and blank last."""

from collections.abc import Callable

import torch
from torch import Tensor

from mctrain.export.parts import CTC_FILE, ROWS, Call, Part
from mctrain.models.ctc_output import CtcOutput
from mctrain.models.fastconformer import SUBSAMPLING, FastConformer, subsampled
from mctrain.models.predictors import LstmPredictor
from mctrain.models.recognizer import Recognizer
from mctrain.models.transducer import Transducer


def transducer(model: Recognizer, encoder: FastConformer, head: Transducer) -> list[Part]:
    def encode(features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        encoded = encoder.encode_features(features.transpose(1, 2), lengths)
        return head.encoder_projection(encoded).transpose(1, 2), subsampled(lengths)

    layers, width = _state_shape(head)
    metadata = {
        "model_type": "EncDecRNNTBPEModel",
        "vocab_size": head.joiner.out_features - 1,
        "pred_rnn_layers": layers,
        "pred_hidden": width,
        "url": "tdt" if head.durations else "rnnt",  # the runtime looks here for the word tdt
    }
    outputs = {"outputs": {0: "N", 2: "T_out"}, "encoded_lengths": ROWS}
    first = _encoder("encoder", model, encoder, encode, outputs, metadata)
    return [first, _decoder(head), _joiner(head)]


def ctc(model: Recognizer, encoder: FastConformer, output: CtcOutput) -> Part:
    def encode(features: Tensor, lengths: Tensor) -> Tensor:
        return _blank_last(output(encoder.encode_features(features.transpose(1, 2), lengths)))

    metadata = {"model_type": "EncDecCTCModelBPE", "vocab_size": output.logits.out_features}
    return _encoder(CTC_FILE, model, encoder, encode, {"logprobs": {0: "N", 1: "T_out"}}, metadata)


def _encoder(
    name: str,
    model: Recognizer,
    encoder: FastConformer,
    encode: Callable[[Tensor, Tensor], object],
    outputs: dict[str, dict[int, str]],
    metadata: dict[str, object],
) -> Part:
    """The runtime computes the features, and normalises them."""
    trials = [
        (torch.randn(len(lengths), encoder.mel_bins, max(lengths)), torch.tensor(lengths))
        for lengths in ([100, 90], [5], [293, 41, 160], [1100])
    ]
    inputs = {"audio_signal": {0: "N", 2: "T"}, "length": ROWS}
    features = {"feat_dim": encoder.mel_bins, "normalize_type": "per_feature"}
    metadata = metadata | features | {"subsampling_factor": SUBSAMPLING}
    return Part(name, Call(model, encode), inputs, outputs, trials, metadata)


def _state_shape(head: Transducer) -> tuple[int, int]:
    spec = head.spec
    return (spec.lstm_layers, spec.width) if spec.lstm_layers else (1, spec.context)


def _decoder(head: Transducer) -> Part:
    """Both states start as zeros. A stateless predictor keeps its context there, each id + 1."""
    predictor, vocabulary = head.predictor, head.joiner.out_features

    def step(tokens: Tensor, lengths: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        ids = (tokens.long() + 1) % vocabulary
        if isinstance(predictor, LstmPredictor):
            outputs, (hidden, cell) = predictor.lstm(predictor.embedding(ids), (hidden, cell))
            return predictor.output(outputs).transpose(1, 2), lengths + 0, hidden, cell
        contexts = predictor.advance(hidden[0].long() - 1, ids[:, 0])
        return predictor(contexts)[..., None], lengths + 0, (contexts + 1).float()[None], -cell

    def trial(rows: int) -> tuple[Tensor, ...]:
        layers, width = _state_shape(head)
        tokens = torch.randint(vocabulary, (rows, 1), dtype=torch.int32)
        states = torch.randint(2, (2, layers, rows, width)).float()
        return tokens, torch.ones(rows, dtype=torch.int32), *states

    inputs = {"targets": ROWS, "target_length": ROWS, "hidden": {1: "N"}, "cell": {1: "N"}}
    outputs = {"outputs": ROWS, "lengths": ROWS, "next_hidden": {1: "N"}, "next_cell": {1: "N"}}
    return Part("decoder", Call(head, step), inputs, outputs, list(map(trial, (2, 1, 7))))


def _joiner(head: Transducer) -> Part:
    """The durations' logits follow those of the tokens."""
    layers = [head.joiner, *([head.duration_joiner] if head.durations else [])]
    weight, bias = (
        torch.cat([getattr(layers[0], name).roll(-1, 0), *(getattr(x, name) for x in layers[1:])])
        for name in ("weight", "bias")
    )
    joiner = torch.nn.Linear(head.spec.width, len(bias))
    joiner.load_state_dict({"weight": weight, "bias": bias})

    def join(encoder_out: Tensor, predictor_out: Tensor) -> Tensor:
        hidden = head.hidden(encoder_out, predictor_out)
        return joiner(hidden.reshape(-1, 1, 1, head.spec.width))

    trials = [tuple(torch.randn(2, rows, head.spec.width, 1)) for rows in (2, 1, 7)]
    inputs = {"encoder_outputs": ROWS, "decoder_outputs": ROWS}
    return Part("joiner", Call(joiner, join), inputs, {"outputs": ROWS}, trials)


def _blank_last(scores: Tensor) -> Tensor:
    return torch.cat([scores[..., 1:], scores[..., :1]], dim=-1)
