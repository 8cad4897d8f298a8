"""Models in the layout of `transformers`, by hub name or folder, read as models of our own."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from mctrain.errors import UserError
from mctrain.models.pretrained.folder import Converted, Folder
from mctrain.models.pretrained.hub import download, hub_name

__all__ = ["is_pretrained", "read_pretrained", "weight_files"]

_FAMILIES = {  # by `model_type`, the module that converts it
    **dict.fromkeys(("parakeet_tdt", "parakeet_rnnt", "parakeet_ctc"), "parakeet"),
    **dict.fromkeys(("wav2vec2", "hubert", "wavlm"), "wav2vec2"),
}


def is_pretrained(path: Path) -> bool:
    """Whether `path` is a hub name, or a folder in the layout of `transformers`."""
    return Folder.is_at(path) or hub_name(path) is not None


def read_pretrained(path: Path) -> Converted:
    """The spec and the weights of the model that `path` names, which is downloaded if need be."""
    from safetensors import SafetensorError

    folder = _open(path)
    try:
        spec, weights = _converter(folder)(folder)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except KeyError as error:
        raise UserError(f"{path} is not a whole model: it has no {error}.") from error
    except (OSError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{path} is damaged, or is not a model that we know: {cause}") from error
    return replace(spec, origin=folder.origin()), weights


def weight_files(path: Path) -> list[Path]:
    """The safetensors files of the model that `path` names."""
    return _open(path).weight_files()


def _open(path: Path) -> Folder:
    name = hub_name(path)
    return download(name, check=_converter) if name else Folder(path)


def _converter(folder: Folder) -> Callable[[Folder], Converted]:
    kind = folder.json("config.json").get("model_type")
    if not isinstance(kind, str) or kind not in _FAMILIES:
        raise UserError(f"it is a {kind} model. mctrain reads these: {', '.join(_FAMILIES)}.")
    return import_module(f"{__name__}.{_FAMILIES[kind]}").convert
