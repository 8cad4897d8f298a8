"""The KEY=VALUE arguments that a user types: what Hydra is given, and which keys they set."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import OverrideParseException

from mctrain.errors import UserError

# Each group, and the prefix that Hydra wants for it.
GROUPS = {"recipe": "+", "sweep": "+"} | dict.fromkeys(
    ("encoder", "optimizer", "scheduler", "logger", "callbacks"), ""
)
_NO_CHOICE = {"logger": "none", "callbacks": "[]"}
_REPLACED_WHOLE = re.compile(
    r"corpora\.[^.]+\.(train|valid|test|weight)|groups\.[^.]+\.weight|(noise|reverb)\.source"
)
_TEXT_KEYS = (
    "run_dir|name|data_root|init_from|cache_dir|train|valid|test|source|path|part|origin|head|group|"
    "until|file|topology"
)
_NUMBER = r"[-+]?[\d.][\d_.eE+-]*"
_NUMBER_AS_TEXT = re.compile(rf"(?<!\w)({_TEXT_KEYS})(\s*[=:]\s*)({_NUMBER})(?=\s*(?:[,}}]|$))")


def as_typed(text: str, sweeping: bool = False) -> str:
    """Quote what Hydra would misread: a path with brackets in it, or a name such as 2027_01."""
    key, _, value = text.partition("=")
    try:
        is_sweep = parse_overrides([text])[0].is_sweep_override()
    except UserError:
        return f"{key}={quoted(value)}" if value and value[0] not in "{['\"" else text
    if is_sweep and not sweeping and key.endswith("size_rules"):
        return f"{key}={quoted(value)}"
    return (
        text if is_sweep or "'" in value or '"' in value else _NUMBER_AS_TEXT.sub(r"\1\2'\3'", text)
    )


def for_hydra(overrides: Sequence[str]) -> list[str]:
    """Make `+` optional. Hydra accepts any key after one, so the keys are checked later anyway."""
    result = []
    for text, override in zip(overrides, parse_overrides(overrides), strict=True):
        key = override.key_or_group
        if key.startswith(("hydra.", "hydra/")) or (override.is_delete() and key in GROUPS):
            result.append(text)
        elif is_group_choice(override):
            result.append(f"{GROUPS[key]}{key}={_choice(override, text)}")
        elif not override.is_delete():  # those are applied later, as they may be of a stored run
            if _REPLACED_WHOLE.fullmatch(key) and isinstance(override.value(), dict | list):
                result.append(f"++{key}=null")  # or Hydra would merge it into the recipe's
            result.append("++" + text.lstrip("+"))
    return result


def is_group_choice(override: Override) -> bool:
    return override.key_or_group in GROUPS and not isinstance(override.value(), dict)


def typed_keys(overrides: Sequence[Override]) -> Iterator[str]:
    """The dotted keys that the overrides set or delete. A group's choice sets its whole section."""
    for override in overrides:
        key, value = override.key_or_group, override.value()
        if key in ("recipe", "sweep") or override.is_hydra_override():
            continue
        if isinstance(value, dict):
            yield from flattened(value, f"{key}.") if not _REPLACED_WHOLE.fullmatch(key) else [key]
        else:
            yield key


def flattened(settings: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by their dotted keys. A source or a weight schedule is one value."""
    leaves: dict[str, Any] = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        is_section = isinstance(value, dict) and not _REPLACED_WHOLE.fullmatch(key)
        leaves |= flattened(value, f"{key}.") if is_section else {key: value}
    return leaves


def parse_overrides(overrides: Sequence[str]) -> list[Override]:
    try:
        return OverridesParser.create().parse_overrides(list(overrides))
    except OverrideParseException as error:
        raise UserError(
            f"cannot read {error.override!r}. A setting is KEY=VALUE, and text inside braces may "
            """need quotes: "corpora.a.train={path: '/my data/an4', part: train}"."""
        ) from error


def quoted(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


def _choice(override: Override, text: str) -> str:
    key, value = override.key_or_group, override.value()
    if isinstance(value, list) and key not in ("callbacks", "recipe", "sweep"):
        raise UserError(f"{key} takes one choice, but is given {value}.")
    if key in _NO_CHOICE and value in (None, False, "none"):
        return _NO_CHOICE[key]
    if not (override.is_sweep_override() or isinstance(value, str | list)):
        raise UserError(f"{key} takes the name of a choice, but is given {text.partition('=')[2]}.")
    return text.partition("=")[2]
