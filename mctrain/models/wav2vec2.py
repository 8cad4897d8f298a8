"""A pretrained wav2vec 2.0, HuBERT or WavLM encoder, from Hugging Face or from a folder."""

import json
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mctrain.errors import UserError, optional_module, require
from mctrain.models.encoder import Chunking, Encoder, EncoderConfig
from mctrain.models.linear import Linear

_FAMILY = ("wav2vec2", "hubert", "wavlm")
_SAMPLE_RATE = 16000


@dataclass(frozen=True)
class Wav2Vec2Config(EncoderConfig):
    name: str
    # These are filled in from `name`, so that a checkpoint needs neither it nor a network.
    architecture: str | None = None
    normalize: bool | None = None  # each utterance, to a mean of 0 and a variance of 1
    kind: Literal["wav2vec2"] = "wav2vec2"

    def resolved(self) -> Self:
        require(self.architecture is None, "encoder.architecture", "left out", self.architecture)
        architecture = self._fetch("AutoConfig")
        self._check_family(architecture.model_type)
        normalize = self.normalize
        if normalize is None:
            normalize = self._fetch("AutoFeatureExtractor").do_normalize
        return replace(self, architecture=architecture.to_json_string(), normalize=normalize)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"architecture": None}

    def build(self, mel_bins: int) -> "Wav2Vec2":
        stored, library = json.loads(self.architecture or ""), _transformers()
        self._check_family(stored.get("model_type"))
        # Only sizes and the like are taken from a checkpoint. Other keys can name code to run.
        known = library.AutoConfig.for_model(stored["model_type"]).to_dict()
        settings = {k: v for k, v in stored.items() if k in known and not k.startswith("_")}
        # No layer is dropped, and HF's own masks, which draw from numpy's generator, are left out.
        settings |= {"layerdrop": 0.0, "mask_time_prob": 0.0, "mask_feature_prob": 0.0}
        architecture = library.AutoConfig.for_model(**settings)
        network = library.AutoModel.from_config(
            architecture, dtype=torch.float32, trust_remote_code=False
        )
        return Wav2Vec2(network, bool(self.normalize))

    def pretrained_state_dict(self) -> dict[str, Tensor]:
        weights = self._fetch("AutoModel").state_dict()
        return {f"network.{name}": w for name, w in weights.items() if name != "masked_spec_embed"}

    def _check_family(self, kind: object) -> None:
        if kind not in _FAMILY:
            raise UserError(
                f"encoder.name {self.name} is a {kind} model, and not {' or '.join(_FAMILY)}."
            )

    def _fetch(self, kind: str) -> Any:
        loader, name = getattr(_transformers(), kind), Path(self.name).expanduser()
        if self.name.startswith((".", "/", "~")) and not name.is_dir():
            raise UserError(f"encoder.name {self.name} is not a folder.")
        try:
            return loader.from_pretrained(str(name), trust_remote_code=False)
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(f"encoder.name {self.name} cannot be loaded: {cause}") from error


class Wav2Vec2(Encoder):
    """Its convolutions stay as they were pretrained."""

    takes = "waveform"
    sample_rate = _SAMPLE_RATE
    # The family is fine-tuned so. A head that wants a space first must fight a frozen encoder at
    # both ends of each utterance, which costs several points of WER on hard audio.
    marks_word_ends = True

    def __init__(self, network: Any, normalize: bool) -> None:
        super().__init__()
        self.network, self.normalize = network, normalize
        self.width = network.config.hidden_size
        self.frame_seconds = network.config.inputs_to_logits_ratio / _SAMPLE_RATE
        network.feature_extractor.requires_grad_(False)
        for module in network.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = Linear

    def output_lengths(self, input_lengths: Tensor) -> Tensor:
        config = self.network.config
        for size, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            input_lengths = (input_lengths - size) // stride + 1
        return input_lengths.clamp(min=0)

    def checkpoint_activations(self) -> None:
        self.network.gradient_checkpointing_enable({"use_reentrant": False})

    def adaptable(self) -> torch.nn.Module:
        return self.network.encoder.layers

    def forward(
        self, inputs: Tensor, input_lengths: Tensor, chunking: Chunking | None = None
    ) -> Tensor:
        lengths = self.output_lengths(input_lengths)
        rows = zip(inputs, input_lengths.tolist(), lengths.tolist(), strict=True)
        nothing = inputs.new_zeros(0, self.network.config.conv_dim[-1])
        features = [self._features(row[:samples]) if n else nothing for row, samples, n in rows]
        projected = self.network.feature_projection(pad_sequence(features, batch_first=True))
        x = projected[0] if isinstance(projected, tuple) else projected
        valid = torch.arange(x.shape[1]) < lengths.clamp(min=1)[:, None]
        valid = valid.to(x.device, non_blocking=True)
        return self.network.encoder(x, attention_mask=valid).last_hidden_state.float()

    @torch.no_grad()
    def _features(self, samples: Tensor) -> Tensor:
        """One utterance at a time, since the first layer's group norm would see any padding."""
        if self.normalize:
            samples = F.layer_norm(samples, samples.shape, eps=1e-7)
        return self.network.feature_extractor(samples[None])[0].T.float()


def _transformers() -> ModuleType:
    library = optional_module("transformers", "wav2vec2")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")  # of WavLM
    return library
