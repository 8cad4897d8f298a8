"""Train one speech recogniser on many corpora at once."""

from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mctrain.config.compose import load_config as load_config
    from mctrain.data.readers import register_reader as register_reader
    from mctrain.inference.model import Model
    from mctrain.models.checkpoint import read_checkpoint as read_checkpoint
    from mctrain.models.encoder import Encoder as Encoder
    from mctrain.models.encoder import EncoderConfig as EncoderConfig
    from mctrain.models.encoders import register_encoder as register_encoder
    from mctrain.models.objective import Objective as Objective
    from mctrain.models.objective import register_objective as register_objective
    from mctrain.training.datamodule import MixDataModule as MixDataModule
    from mctrain.training.module import MultiCorpusModule as MultiCorpusModule
    from mctrain.training.run import train as train

# Each is imported on first use, so that `import mctrain.losses` needs nothing of the rest.
_MODULES = {
    "load_config": "config.compose",
    "train": "training.run",
    "MixDataModule": "training.datamodule",
    "MultiCorpusModule": "training.module",
    "read_checkpoint": "models.checkpoint",
    "Encoder": "models.encoder",
    "EncoderConfig": "models.encoder",
    "register_encoder": "models.encoders",
    "Objective": "models.objective",
    "register_objective": "models.objective",
    "register_reader": "data.readers",
}


def load(path: str | PathLike[str], device: str = "cpu") -> "Model":
    """Load a trained model.

    Args:
        path: A checkpoint, or a run folder for its final model.
        device: Where it runs, such as `cuda`.
    """
    from mctrain.inference.model import Model

    return Model.load(path, device)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mctrain' has no attribute {name!r}")
    return getattr(import_module(f"mctrain.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return ["load", *_MODULES]
