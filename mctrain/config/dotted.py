"""Nested settings, addressed by dotted keys."""

from collections.abc import Iterable
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Defaults:
    """Gives `settings` other defaults than the `usual` ones."""

    settings: Settings
    usual: Settings
    typed: list[str]
    chosen: Settings = field(default_factory=dict)  # by dotted key

    def is_open(self, key: str) -> bool:
        """Whether `key` was neither typed nor changed from its usual value."""
        if is_under(key, self.typed) or any(is_under(other, [key]) for other in self.typed):
            return False
        return lookup(self.settings, key) == lookup(self.usual, key)

    def set(self, key: str, value: Any) -> None:
        if self.is_open(key):
            assign(self.settings, key, value)
            self.chosen[key] = value
