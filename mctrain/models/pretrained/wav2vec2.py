"""A wav2vec 2.0, HuBERT or WavLM model with the CTC head that it was fine-tuned with."""

from typing import Any

import torch

from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.models.ctc_output import CtcOutputSpec
from mctrain.models.head import PRETRAINED, HeadSpec
from mctrain.models.pretrained.folder import Converted, Folder
from mctrain.models.pretrained.vocabulary import blank_first, characters, text_rules
from mctrain.models.recognizer import ModelSpec
from mctrain.models.wav2vec2 import Wav2Vec2Config

_OLD_WEIGHT_NORM = {
    "weight_g": "parametrizations.weight.original0",
    "weight_v": "parametrizations.weight.original1",
}


def convert(folder: Folder) -> Converted:
    config, weights = folder.json("config.json"), folder.weights()
    if "lm_head.weight" not in weights:
        raise UserError(
            "it has no CTC head. To train heads on its encoder, use encoder=wav2vec2 "
            f"encoder.name={folder.hub_name or folder.path}."
        )
    if config.get("add_adapter") or config.get("adapter_attn_dim"):
        raise UserError("it has adapter layers, which mctrain does not support.")
    blank, size = config.get("pad_token_id", 0), len(weights["lm_head.bias"])
    tokenizer = _tokenizer(folder, size, blank)
    head = HeadSpec(PRETRAINED, text_rules(tokenizer), tokenizer, ctc=CtcOutputSpec("standard"))
    encoder = Wav2Vec2Config(
        folder.origin().name,
        (folder.path / "config.json").read_text("utf-8"),
        folder.feature_settings().get("do_normalize", True),
    )
    converted = {"input_mean": torch.zeros(()), "input_std": torch.ones(())}
    for name, values in weights.items():
        owner, *path, last = name.split(".")
        if owner == "lm_head":
            converted[f"heads.0.outputs.ctc.logits.{last}"] = blank_first(values, blank)
        elif last != "masked_spec_embed":
            converted[".".join(["encoder.network", *path, _OLD_WEIGHT_NORM.get(last, last)])] = (
                values
            )
    return ModelSpec(Frontend("waveform"), encoder, [head]), converted


def _tokenizer(folder: Folder, size: int, blank: int) -> bytes:
    def optional(name: str) -> dict[str, Any]:
        return folder.json(name) if folder.has(name) else {}

    def token(key: str, default: str) -> str:
        value = optional("tokenizer_config.json").get(key) or default
        return value["content"] if isinstance(value, dict) else value

    ids = folder.json("vocab.json") | optional("added_tokens.json")
    space, unknown = token("word_delimiter_token", "|"), token("unk_token", "<unk>")
    return characters(ids, size, blank, space, unknown)
