"""Turns plain settings into their dataclasses, and names whatever is wrong with them."""

import dataclasses
from functools import reduce
from operator import or_
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec

from mctrain.errors import UserError, suggest
from mctrain.models.encoder import EncoderConfig
from mctrain.models.encoders import ENCODERS


def parse(kind: Any, value: object, name: str = "") -> Any:
    """`value` as a `kind`. `name` is its dotted place in the config."""
    arms = get_args(kind) if get_origin(kind) in (UnionType, Union) else (kind,)
    if kind is EncoderConfig and isinstance(value, dict):
        if (chosen := value.get("kind", "conformer")) not in (kinds := ENCODERS.names()):
            raise UserError(f"{name}.kind cannot be {chosen!r}. {suggest(chosen, kinds)}")
        arms = (ENCODERS[chosen],)
    if mappings := [arm for arm in arms if get_origin(arm) is dict and len(arms) > 1]:
        # A mapping of names, unless it has a key of a section that may stand in its place.
        keys = {key for arm in arms if dataclasses.is_dataclass(arm) for key in get_type_hints(arm)}
        is_named = isinstance(value, dict) and not keys & value.keys()
        others = (arm for arm in arms if arm not in mappings)
        return parse(mappings[0] if is_named else reduce(or_, others), value, name)
    for arm in arms:
        if isinstance(value, dict) and dataclasses.is_dataclass(arm):
            return _parse_section(arm, value, f"{name}." if name else "")
        if isinstance(value, dict) and get_origin(arm) is dict:
            key, item = get_args(arm)
            return {parse(key, k, name): parse(item, v, f"{name}.{k}") for k, v in value.items()}
        if isinstance(value, list) and get_origin(arm) is list:
            return [parse(get_args(arm)[0], v, f"{name}[{i}]") for i, v in enumerate(value)]
    if str in arms and int not in arms and type(value) is int:
        return str(value)  # a folder, a part or a corpus can be named 100
    if str in arms and float not in arms and type(value) is float:
        raise UserError(f"{name} was read as the number {value}. Put it in quotes.")
    if bool in arms and (words := [w for arm in arms for w in get_args(arm)]):
        if not isinstance(value, bool) and value not in words:
            raise UserError(
                f"{name} cannot be {value!r}. {suggest(value, ['true', 'false', *words])}"
            )
        return value
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise UserError(f"{name} cannot be {value!r}. {suggest(value, get_args(kind))}")
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{name} cannot be {value!r}. {error}.") from error


def _parse_section(section: Any, values: dict[str, object], prefix: str) -> object:
    hints = get_type_hints(section)
    kinds = {field.name: hints[field.name] for field in dataclasses.fields(section)}
    for key in values:
        if key not in kinds:
            known = [*kinds] if prefix else ["recipe", *kinds]
            raise UserError(f"there is no setting {prefix}{key}. {suggest(key, known)}")
    for field in dataclasses.fields(section):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in values:
            raise UserError(f"{prefix}{field.name} is missing.")
    parsed = {key: parse(kinds[key], value, prefix + key) for key, value in values.items()}
    try:
        return section(**parsed)
    except ValueError as error:  # a section's own checks start with the name of the field
        raise UserError(f"{prefix}{error}") from error
