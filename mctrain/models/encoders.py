"""The kinds of encoder, among which a config or a checkpoint chooses by name."""

from dataclasses import is_dataclass
from typing import TypeVar

from mctrain.models.conformer import ConformerConfig
from mctrain.models.encoder import EncoderConfig
from mctrain.models.fastconformer import FastConformerConfig
from mctrain.models.wav2vec2 import Wav2Vec2Config
from mctrain.plugins import Registry

Settings = TypeVar("Settings", bound=type[EncoderConfig])


def _check(kind: str, settings: type[EncoderConfig]) -> None:
    is_config = isinstance(settings, type) and issubclass(settings, EncoderConfig)
    if not (is_config and is_dataclass(settings) and "kind" in settings.__dataclass_fields__):
        raise ValueError(f"{settings} must be a dataclass that extends EncoderConfig, with a kind")
    if settings.kind != kind:
        raise ValueError(f"{settings} is registered as {kind}, but its kind is {settings.kind}")


ENCODERS = Registry[type[EncoderConfig]]("mctrain.encoders", _check)


def register_encoder(settings: Settings) -> Settings:
    """Make an encoder a choice of `encoder=KIND`. It can be used as a decorator.

    Args:
        settings: A frozen dataclass that extends `EncoderConfig`, whose field `kind` has its name
            as the default.
    """
    ENCODERS.register(getattr(settings, "kind", ""), settings)
    return settings


register_encoder(ConformerConfig)
register_encoder(FastConformerConfig)
register_encoder(Wav2Vec2Config)
