"""The checkpoint format: a whole model as plain values and tensors."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from textwrap import shorten
from typing import Any

import msgspec
import torch

from mctrain.errors import UserError
from mctrain.files import atomic_path
from mctrain.migrations import FORMAT_VERSION, upgrade_checkpoint
from mctrain.models.adapters import merge_adapters
from mctrain.models.encoders import ENCODERS
from mctrain.models.objective import OBJECTIVES
from mctrain.models.pretrained import is_pretrained, read_pretrained, weight_files
from mctrain.models.recognizer import ModelSpec, Recognizer
from mctrain.plugins import Registry
from mctrain.run_files import FINAL_MODEL

MODEL_KEYS = ("mctrain_format", "spec", "weights", "evaluation_sets")  # the rest is for resuming
Checkpoint = dict[str, Any]


class MissingPlugin(UserError):
    """A checkpoint has a part that no installed package adds."""


def pack(model: Recognizer, evaluation_sets: Mapping[str, object]) -> Checkpoint:
    """`evaluation_sets` says what `mctrain eval` scores when it is given no data."""
    return _checkpoint(model.spec, model.state_dict(), evaluation_sets)


def _checkpoint(
    model: ModelSpec, weights: Mapping[str, torch.Tensor], evaluation_sets: Mapping[str, object]
) -> Checkpoint:
    spec = msgspec.to_builtins(model, builtin_types=[bytes])
    packages = {label: registry.distribution(name) for label, registry, name in _parts(spec)}
    return {
        "mctrain_format": FORMAT_VERSION,
        "spec": spec | {"packages": {label: name for label, name in packages.items() if name}},
        "weights": dict(weights),
        "evaluation_sets": msgspec.to_builtins(evaluation_sets),
    }


def spec_of(checkpoint: Checkpoint) -> ModelSpec:
    """The spec of an upgraded checkpoint. Raises MissingPlugin if it needs one."""
    stored = checkpoint["spec"]
    for label, registry, name in _parts(stored):
        if registry.get(name) is None:
            package = stored.get("packages", {}).get(label)
            remedy = f"the package {package}" if package else "or import the code that registers it"
            raise MissingPlugin(
                f"this model's {label} is a plug-in, or is of a newer mctrain. Install {remedy}."
            )
    spec = msgspec.convert(stored, ModelSpec)
    return replace(spec, encoder=msgspec.convert(spec.encoder, ENCODERS[spec.encoder["kind"]]))


def unpack(checkpoint: Checkpoint, path: Path) -> Recognizer:
    """The model in `checkpoint`, which was read from `path`, with any adapters merged."""
    try:
        model = Recognizer(spec_of(checkpoint), checkpoint["weights"])
    except UserError:
        raise
    except (RuntimeError, ValueError) as error:
        raise _not_known(path, shorten(str(error), 200)) from error
    if unmatched := model.state_dict().keys() ^ checkpoint["weights"].keys():
        raise _not_known(path, f"the weight {min(unmatched)} is missing, or is one too many")
    merge_adapters(model.encoder)
    model.spec = replace(model.spec, adapter_rank=0)
    return model


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Replace `path` with `checkpoint`, once that is whole and can be read back."""
    with atomic_path(path) as partial:
        with partial.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch hides a full disk behind an error of its own
                raise error.__context__ or error from None
        if classes := torch.serialization.get_unsafe_globals_in_checkpoint(partial):
            raise UserError(
                f"{path} would hold {', '.join(classes)}, and so could not be loaded. The state of "
                "a callback, an optimiser or a scheduler must be tensors and plain values."
            )


def read_checkpoint(path: str | PathLike[str]) -> Checkpoint:
    """Read a model in today's format.

    Args:
        path: A checkpoint, a run folder, or a pretrained model's hub name or folder.
    """
    checkpoint = read_stored(path := Path(path))
    try:
        upgrade_checkpoint(checkpoint)
        # A later version may add a field to this format. None may be passed over.
        known = msgspec.to_builtins(spec_of(checkpoint), builtin_types=[bytes])
        stored = {key: value for key, value in checkpoint["spec"].items() if key != "packages"}
        unknown = next(_unknown_fields(stored, known), None)
    except MissingPlugin as error:
        raise MissingPlugin(f"{path}: {error}") from error
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        unknown = str(error)
    if unknown:
        raise _not_known(path, unknown)
    return checkpoint


def model_files(path: Path) -> list[Path]:
    """The files that hold the weights of the model that `path` names."""
    if is_pretrained(path):
        return weight_files(path)
    return [path / FINAL_MODEL if path.is_dir() else path]


def read_stored(path: Path) -> Checkpoint:
    """Read a checkpoint in the format that it has. No code that the file names is run."""
    if is_pretrained(path):
        return _checkpoint(*read_pretrained(path), {})
    if path.is_dir() and not (path := path / FINAL_MODEL).exists():
        raise UserError(
            f"{path.parent} has no {FINAL_MODEL}. If its run has not finished, "
            "give a file from its checkpoints folder."
        )
    if not path.exists():
        advice = f" If it is a model on Hugging Face, write hf:{path}."
        could_be_on_hub = len(path.parts) == 2 and not path.is_absolute() and path.suffix != ".ckpt"
        raise UserError(f"{path} does not exist.{advice if could_be_on_hub else ''}")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not look at the checksums
            damaged = archive.testzip()
        if not damaged:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (OSError, RuntimeError, ValueError, pickle.UnpicklingError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not an mctrain checkpoint, or is cut short.") from error
    if damaged:
        raise UserError(f"{path} is damaged: its checksum does not match. Copy it again.")
    if not isinstance(checkpoint, dict) or "mctrain_format" not in checkpoint:
        raise UserError(f"{path} is a PyTorch file, but not an mctrain checkpoint.")
    if (version := checkpoint["mctrain_format"]) not in range(1, FORMAT_VERSION + 1):
        raise UserError(f"{path} has format {version}, which needs a newer mctrain. Upgrade it.")
    if missing := [key for key in MODEL_KEYS if key not in checkpoint]:
        raise UserError(f"{path} is a damaged checkpoint: it has no {missing[0]}.")
    return checkpoint


def _parts(spec: dict[str, Any]) -> Iterator[tuple[str, Registry[Any], str]]:
    """The parts of a stored spec that a plug-in may have added: a label, a registry and a name."""
    yield f"encoder {spec['encoder']['kind']}", ENCODERS, spec["encoder"]["kind"]
    for head in spec["heads"]:
        yield from ((f"objective {name}", OBJECTIVES, name) for name in head.get("objectives", ()))


def _not_known(path: Path, cause: str) -> UserError:
    return UserError(
        f"{path} describes a model that this mctrain does not know ({cause}). "
        "It is damaged, or needs a newer one."
    )


def _unknown_fields(stored: Any, known: Any) -> Iterator[str]:
    if isinstance(stored, dict):
        for name, value in stored.items():
            yield from _unknown_fields(value, known[name]) if name in known else [name]
    elif isinstance(stored, list):
        for pair in zip(stored, known, strict=True):
            yield from _unknown_fields(*pair)
