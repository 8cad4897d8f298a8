"""Nested settings, addressed by dotted keys."""

from collections.abc import Iterable
from typing import Any

Settings = dict[str, Any]
ABSENT: Any = object()


def lookup(settings: Settings, key: str) -> Any:
    """The value at `key`, or ABSENT."""
    value: Any = settings
    for name in key.split("."):
        if not isinstance(value, dict) or name not in value:
            return ABSENT
        value = value[name]
    return value


def assign(settings: Settings, key: str, value: Any) -> None:
    """Set `key`, making any sections above it. ABSENT deletes it."""
    *sections, last = key.split(".")
    if value is ABSENT and lookup(settings, key) is ABSENT:
        return
    for name in sections:
        if not isinstance(settings.get(name), dict):
            settings[name] = {}
        settings = settings[name]
    if value is ABSENT:
        del settings[last]
    else:
        settings[last] = value


def is_under(key: str, sections: Iterable[str]) -> bool:
    """Whether `key` is one of `sections`, or lies inside one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)
