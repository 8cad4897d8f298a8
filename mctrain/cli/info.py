"""What `mctrain info` says of a model. It is all read from the checkpoint: nothing is built."""

import json
from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from textwrap import shorten
from typing import Any

import msgspec

from mctrain.errors import UserError
from mctrain.files import printable
from mctrain.migrations import upgrade_checkpoint
from mctrain.models.checkpoint import Checkpoint, model_files, read_stored, spec_of
from mctrain.models.head import HeadSpec
from mctrain.text.tokenizer import Tokenizer

_SET_KEYS = ("role", "head", "hold_out", "unscored_words", "sources")
_MAX_WIDTH = 60  # of a value in the text. A topology or an architecture may be pages long.


def print_info(path: Path, as_json: bool) -> None:
    """Describe the checkpoint or run folder at `path`."""
    info = model_info(path)
    text = json.dumps(info, indent=2, ensure_ascii=False) if as_json else "\n".join(_lines(info))
    print(printable(text))


def model_info(path: Path) -> dict[str, Any]:
    checkpoint = read_stored(path)
    stored_format = checkpoint["mctrain_format"]
    upgrade_checkpoint(checkpoint)
    files, spec = model_files(path), _plain(checkpoint["spec"])
    file = files[0]
    try:
        heads = msgspec.convert(checkpoint["spec"]["heads"], list[HeadSpec])
    except msgspec.ValidationError as error:
        raise UserError(f"{file} is damaged, or needs a newer mctrain: {error}.") from error
    return {
        "path": str(file),
        "format": stored_format,
        "bytes": sum(part.stat().st_size for part in files),
        "origin": spec.get("origin"),
        "adapter_rank": spec.get("adapter_rank", 0),
        "parameters": _parameters(checkpoint, "encoder.", "heads."),
        "cannot_load": _obstacle(checkpoint),
        "plugin_packages": spec.get("packages", {}),
        "features": spec["frontend"] | {"normalizes_level": spec.get("normalizes_level", False)},
        "segment_seconds": spec["segment_seconds"],
        "encoder": {**spec["encoder"], "parameters": _parameters(checkpoint, "encoder.")},
        "heads": {
            head.name: _head_info(head) | {"parameters": _parameters(checkpoint, f"heads.{n}.")}
            for n, head in enumerate(heads)
        },
        "evaluation_sets": {
            name: {key: where[key] for key in _SET_KEYS if key in where}
            for name, where in checkpoint["evaluation_sets"].items()
        },
    }


def _obstacle(checkpoint: Checkpoint) -> str | None:
    """Why the model cannot be used here, such as a missing plug-in."""
    try:
        spec_of(checkpoint)
    except (UserError, msgspec.ValidationError) as error:
        return str(error)
    return None


def _head_info(head: HeadSpec) -> dict[str, Any]:
    tokenizer = Tokenizer(head.tokenizer)
    units = tokenizer.pieces[1 : tokenizer.unknown] + tokenizer.pieces[tokenizer.unknown + 1 :]
    return {
        "outputs": _plain(head.outputs()) | ({"timing": {}} if head.timing else {}),
        "objectives": _plain(head.objectives),
        "text": _plain(head.text),
        "tokenizer": {
            "units": "characters"
            if all(len(u) == 1 or u[0] == "<" for u in units)
            else "word pieces",
            "size": tokenizer.size,
            "sha256": sha256(head.tokenizer).hexdigest()[:12],
        },
    }


def _parameters(checkpoint: Checkpoint, *prefixes: str) -> int:
    return sum(w.numel() for name, w in checkpoint["weights"].items() if name.startswith(prefixes))


def _plain(value: object) -> Any:
    """As JSON has it, with only the size of anything binary."""
    value = msgspec.to_builtins(value, builtin_types=[bytes])
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return f"{len(value):,} bytes" if isinstance(value, bytes) else value


def _lines(info: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"{info['path']}: {info['parameters']:,} parameters, {info['bytes'] / 1e6:.1f} MB, "
        f"format {info['format']}"
    )
    if info["origin"]:
        yield f"pretrained model: {_settings(info['origin'])}"
    if info["cannot_load"]:
        yield f"It cannot be used here: {info['cannot_load']}"
    for part, package in info["plugin_packages"].items():
        yield f"{part} is from the package {package}"
    yield f"features: {_settings(info['features'])}"
    encoder = dict(info["encoder"])
    yield f"encoder: {encoder.pop('kind')}, {encoder.pop('parameters'):,} parameters"
    yield f"  {_settings(encoder)}"
    if info["adapter_rank"]:
        yield f"  adapters of rank {info['adapter_rank']}, which are merged when it is loaded"
    for name, head in info["heads"].items():
        tokenizer = head["tokenizer"]
        yield f"head {name}: {head['parameters']:,} parameters"
        for output, settings in head["outputs"].items():
            yield f"  output {output}: {_settings(settings)}".rstrip(": ")
        for objective, settings in head["objectives"].items():
            yield f"  objective {objective}: {_settings(settings)}".rstrip(": ")
        yield f"  text rules: {_settings(head['text'])}"
        yield f"  tokenizer: {tokenizer['size']:,} {tokenizer['units']} ({tokenizer['sha256']})"
    for name, where in info["evaluation_sets"].items():
        yield f"evaluation set {name}: {_settings(where, 'sources')}"
        for source in where["sources"]:
            yield f"  {source['path']} {_settings(source, 'path')}".rstrip()


def _settings(values: Mapping[str, object], *omitted: str) -> str:
    return " ".join(
        f"{key}={shorten(str(value), _MAX_WIDTH, placeholder='...')}"
        for key, value in values.items()
        if key not in omitted and value not in (None, [], ())
    )
