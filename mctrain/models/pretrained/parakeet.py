"""NVIDIA's Parakeet models: a FastConformer with a TDT, an RNN-T or a CTC head."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from mctrain.errors import UserError
from mctrain.features import nemo_fbank
from mctrain.features.frontend import Frontend
from mctrain.models.ctc_output import CtcOutputSpec
from mctrain.models.fastconformer import SUBSAMPLING, FastConformerConfig
from mctrain.models.head import PRETRAINED, HeadSpec
from mctrain.models.pretrained.folder import Converted, Folder
from mctrain.models.pretrained.vocabulary import blank_first, text_rules, word_pieces
from mctrain.models.recognizer import ModelSpec
from mctrain.models.transducer import MAX_SYMBOLS, TransducerSpec

_BATCH_NORM_EPSILON = 1e-5
# All that the published models share, and that we have no setting for.
_FIXED_ENCODER = {
    "hidden_act": "silu",
    "subsampler_hidden_act": "relu",
    "subsampling_factor": SUBSAMPLING,
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
}
_FIXED_FEATURES = {
    "sampling_rate": nemo_fbank.SAMPLE_RATE,
    "hop_length": nemo_fbank.HOP,
    "win_length": nemo_fbank.WINDOW,
    "n_fft": nemo_fbank.FFT_SIZE,
    "preemphasis": nemo_fbank.PREEMPHASIS,
}
_ENCODER_NAMES = {  # theirs, and ours
    "subsampling.layers.0": "subsampling.stages.0",
    "subsampling.layers.2": "subsampling.stages.1.0",
    "subsampling.layers.3": "subsampling.stages.1.1",
    "subsampling.layers.5": "subsampling.stages.2.0",
    "subsampling.layers.6": "subsampling.stages.2.1",
    "subsampling.linear": "subsampling.output",
    "norm_feed_forward1": "feed_forward1.norm",
    "norm_feed_forward2": "feed_forward2.norm",
    "linear1": "input",
    "linear2": "output",
    "norm_self_att": "attention.norm",
    "self_attn.q_proj": "attention.query",
    "self_attn.k_proj": "attention.key",
    "self_attn.v_proj": "attention.value",
    "self_attn.o_proj": "attention.output",
    "self_attn.relative_k_proj": "attention.distance",
    "self_attn.bias_u": "attention.content_bias",
    "self_attn.bias_v": "attention.distance_bias",
    "norm_conv": "convolution.norm",
    "conv.pointwise_conv1": "convolution.input",
    "conv.depthwise_conv": "convolution.depthwise",
    "conv.pointwise_conv2": "convolution.output",
    "norm_out": "norm",
}
_THEIR_NAME = re.compile("|".join(map(re.escape, _ENCODER_NAMES)))


def convert(folder: Folder) -> Converted:
    config, weights = folder.json("config.json"), folder.weights()
    _check_fixed(config["encoder_config"], _FIXED_ENCODER)
    _check_fixed(folder.feature_settings(), _FIXED_FEATURES)
    size, is_ctc = config["vocab_size"], config["model_type"] == "parakeet_ctc"
    blank = config["pad_token_id" if is_ctc else "blank_token_id"]
    tokenizer = word_pieces(folder.json("tokenizer.json"), size, blank)
    head = HeadSpec(
        PRETRAINED,
        text_rules(tokenizer),
        tokenizer,
        transducer=None if is_ctc else _transducer(config),
        ctc=CtcOutputSpec("standard") if is_ctc else None,
    )
    outputs = _ctc_weights(weights, blank) if is_ctc else _transducer_weights(weights, size, blank)
    spec = ModelSpec(Frontend("waveform"), _encoder(config["encoder_config"], weights), [head])
    return spec, {
        "input_mean": torch.zeros(()),
        "input_std": torch.ones(()),
        **dict(_encoder_weights(weights)),
        **{f"heads.0.outputs.{name}": values for name, values in outputs},
    }


def _check_fixed(settings: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
    for name, value in fixed.items():
        if settings.get(name, value) != value:
            raise UserError(f"its {name} is {settings[name]}, and mctrain supports only {value}.")


def _encoder(config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> FastConformerConfig:
    _check_fixed(config, {"num_key_value_heads": config["num_attention_heads"]})
    return FastConformerConfig(
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        attention_heads=config["num_attention_heads"],
        feed_forward=config["intermediate_size"],
        kernel_size=config["conv_kernel_size"],
        mel_bins=config["num_mel_bins"],
        channels=config["subsampling_conv_channels"],
        linear_bias="encoder.layers.0.self_attn.q_proj.bias" in weights,
        convolution_bias="encoder.layers.0.conv.depthwise_conv.bias" in weights,
        scales_input=config["scale_input"],
        dropout=float(config["dropout"]),
    )


def _transducer(config: Mapping[str, Any]) -> TransducerSpec:
    return TransducerSpec(
        config["decoder_hidden_size"],
        context=1,
        lstm_layers=config["num_decoder_layers"],
        activation=config["hidden_act"],
        durations=tuple(config.get("durations", ())),
        has_simple=False,
        max_symbols=config.get("max_symbols_per_step", MAX_SYMBOLS),
    )


def _encoder_weights(weights: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    for name, values in weights.items():
        layer, is_batch_norm, part = name.partition(".conv.norm.")
        if is_batch_norm and part == "weight":
            mean, variance, bias = (
                weights[f"{layer}.conv.norm.{key}"]
                for key in ("running_mean", "running_var", "bias")
            )
            scale = values / (variance + _BATCH_NORM_EPSILON).sqrt()
            yield f"{layer}.convolution.scale", scale
            yield f"{layer}.convolution.shift", bias - mean * scale
        elif name.startswith("encoder.") and not is_batch_norm:
            if values.ndim == 3:  # of a convolution over time
                values = values[:, :, None] if "depthwise" in name else values[:, :, 0]
            yield _THEIR_NAME.sub(lambda match: _ENCODER_NAMES[match[0]], name), values


def _ctc_weights(weights: Mapping[str, Tensor], blank: int) -> Iterator[tuple[str, Tensor]]:
    yield "ctc.logits.weight", blank_first(weights["ctc_head.weight"][:, :, 0], blank)
    yield "ctc.logits.bias", blank_first(weights["ctc_head.bias"], blank)


def _transducer_weights(
    weights: Mapping[str, Tensor], size: int, blank: int
) -> Iterator[tuple[str, Tensor]]:
    embedding = weights["decoder.embedding.weight"]
    yield "transducer.predictor.embedding.weight", blank_first(embedding, blank)
    for name, values in weights.items():
        if name.startswith("decoder.lstm."):
            yield name.replace("decoder", "transducer.predictor"), values
    for part in ("weight", "bias"):
        yield f"transducer.encoder_projection.{part}", weights[f"encoder_projector.{part}"]
        yield f"transducer.predictor.output.{part}", weights[f"decoder.decoder_projector.{part}"]
        logits = weights[f"joint.head.{part}"]
        yield f"transducer.joiner.{part}", blank_first(logits[:size], blank)
        if len(logits) > size:
            yield f"transducer.duration_joiner.{part}", logits[size:].clone()
