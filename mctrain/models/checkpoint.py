"""The checkpoint format: a whole model as plain values and tensors."""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from textwrap import shorten
from typing import Any, get_args

import msgspec
import torch

from mctrain.errors import UserError
from mctrain.files import atomic_writer
from mctrain.migrations import FORMAT_VERSION, upgrade_checkpoint
from mctrain.models.recognizer import AnyEncoderConfig, ModelSpec, Recognizer
from mctrain.run_files import FINAL_MODEL

MODEL_KEYS = ("mctrain_format", "spec", "weights", "evaluation_sets")  # the rest is for resuming
Checkpoint = dict[str, Any]


def pack(model: Recognizer, evaluation_sets: Mapping[str, object]) -> Checkpoint:
    """`evaluation_sets` says what `mctrain eval` scores when it is given no data."""
    return {
        "mctrain_format": FORMAT_VERSION,
        "spec": msgspec.to_builtins(model.spec, builtin_types=[bytes]),
        "weights": dict(model.state_dict()),
        "evaluation_sets": msgspec.to_builtins(evaluation_sets),
    }


def spec_of(checkpoint: Checkpoint) -> ModelSpec:
    spec = msgspec.convert(checkpoint["spec"], ModelSpec)
    kinds = {config.kind: config for config in get_args(AnyEncoderConfig)}
    return replace(spec, encoder=msgspec.convert(spec.encoder, kinds[spec.encoder["kind"]]))


def unpack(checkpoint: Checkpoint, path: Path) -> Recognizer:
    """`path` is where it was read from."""
    try:
        model = Recognizer(spec_of(checkpoint))
        model.load_state_dict(checkpoint["weights"])
    except UserError:
        raise
    except (RuntimeError, ValueError) as error:
        raise _not_known(path, shorten(str(error), 200)) from error
    return model


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    with atomic_writer(path) as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # torch hides a full disk behind an error of its own
            raise error.__context__ or error from None


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint, or a run folder's final model. No code that the file names is run."""
    if path.is_dir() and not (path := path / FINAL_MODEL).exists():
        raise UserError(
            f"{path.parent} has no {FINAL_MODEL}. If its run has not finished, "
            "give a file from its checkpoints folder."
        )
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (OSError, RuntimeError, ValueError, pickle.UnpicklingError) as error:
        raise UserError(f"{path} is not an mctrain checkpoint, or is cut short.") from error
    if not isinstance(checkpoint, dict) or "mctrain_format" not in checkpoint:
        raise UserError(f"{path} is a PyTorch file, but not an mctrain checkpoint.")
    if (version := checkpoint["mctrain_format"]) not in range(1, FORMAT_VERSION + 1):
        raise UserError(f"{path} has format {version}, which needs a newer mctrain. Upgrade it.")
    if missing := [key for key in MODEL_KEYS if key not in checkpoint]:
        raise UserError(f"{path} is a damaged checkpoint: it has no {missing[0]}.")
    upgrade_checkpoint(checkpoint)
    _check_spec(checkpoint, path)
    return checkpoint


def _check_spec(checkpoint: Checkpoint, path: Path) -> None:
    """A later version may add an encoder or a field to this format. None may be passed over."""
    try:
        known = msgspec.to_builtins(spec_of(checkpoint), builtin_types=[bytes])
        unknown = next(_unknown_fields(checkpoint["spec"], known), None)
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        unknown = str(error)
    if unknown:
        raise _not_known(path, unknown)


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
