"""A FastConformer and its head as sherpa-onnx takes NeMo's models: time last, and blank last."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mctrain.data.synthetic.corpora import LANGUAGES
from mctrain.data.synthetic.synthesizer import Voice, speak
from mctrain.export.parts import CTC_FILE, ROWS, Call, Part
from mctrain.features.nemo_fbank import HOP, nemo_fbank
from mctrain.models.ctc_output import CtcOutput
from mctrain.models.fastconformer import SUBSAMPLING, FastConformer, subsampled
from mctrain.models.predictors import LstmPredictor
from mctrain.models.recognizer import Recognizer
from mctrain.models.transducer import Transducer


def transducer(model: Recognizer, encoder: FastConformer, head: Transducer) -> list[Part]:
    def encode(features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        encoded = encoder.encode_features(features.transpose(1, 2), lengths)
        projected = _without_padding(head.encoder_projection(encoded), lengths)
        return projected.transpose(1, 2), subsampled(lengths)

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
        log_probs = output(encoder.encode_features(features.transpose(1, 2), lengths))
        return _blank_last(_without_padding(log_probs, lengths))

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
    trials = [_speech(frames, encoder.mel_bins) for frames in ([100, 90], [293, 5, 260], [700])]
    inputs = {"audio_signal": {0: "N", 2: "T"}, "length": ROWS}
    features = {"feat_dim": encoder.mel_bins, "normalize_type": "per_feature"}
    metadata = metadata | features | {"subsampling_factor": SUBSAMPLING}
    return Part(name, Call(model, encode), inputs, outputs, trials, metadata)


def _speech(frames: list[int], bins: int) -> tuple[Tensor, Tensor]:
    """Features of synthetic speech. On noise, a trained encoder magnifies any rounding."""
    rng, words = np.random.default_rng(0), list(LANGUAGES["digits"].lexicon.values())
    samples = speak(rng.choice(words, 20).tolist(), Voice.random(rng), rng)[0]
    rows = torch.from_numpy(np.resize(samples, HOP * max(frames))).float().expand(len(frames), -1)
    lengths = torch.tensor(frames)
    return nemo_fbank(rows, HOP * lengths, bins).transpose(1, 2).contiguous(), lengths


def _without_padding(values: Tensor, input_lengths: Tensor) -> Tensor:
    """(N, T, any) with zeros past each row's end, so that the check passes over those frames."""
    is_frame = torch.arange(values.shape[1]) < subsampled(input_lengths)[:, None]
    return values * is_frame[..., None]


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
