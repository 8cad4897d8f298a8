"""Turns plain settings into their dataclasses, and names whatever is wrong with them."""

import dataclasses
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from mctrain.errors import UserError, suggest


def parse(kind: Any, value: object, name: str = "") -> Any:
    """`value` as a `kind`. `name` is its dotted place in the config."""
    arms = get_args(kind) if isinstance(kind, UnionType) else (kind,)
    if isinstance(value, dict) and len(arms) > 1 and all(hasattr(arm, "kind") for arm in arms):
        kinds = {arm.kind: arm for arm in arms}
        if (chosen := value.get("kind", arms[0].kind)) not in kinds:
            raise UserError(f"{name}.kind cannot be {chosen!r}. {suggest(chosen, kinds)}")
        arms = (kinds[chosen],)
    for arm in arms:
        if isinstance(value, dict) and dataclasses.is_dataclass(arm):
            return _parse_section(arm, value, f"{name}." if name else "")
        if isinstance(value, dict) and get_origin(arm) is dict:
            key, item = get_args(arm)
            return {parse(key, k, name): parse(item, v, f"{name}.{k}") for k, v in value.items()}
        if isinstance(value, list) and get_origin(arm) is list:
            return [parse(get_args(arm)[0], v, f"{name}[{i}]") for i, v in enumerate(value)]
    if str in arms and int not in arms and type(value) in (int, float):
        return str(value)  # a folder, a part or a corpus can be named 100
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise UserError(f"{name} cannot be {value!r}. {suggest(value, get_args(kind))}")
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{name} cannot be {value!r}. {error}.") from error


def _parse_section(section: Any, values: dict[str, object], prefix: str) -> object:
    kinds = get_type_hints(section)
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
