"""The error that a user can fix, and the checks that raise it."""

import difflib
from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


class UserError(ValueError):
    """A mistake in the user's settings or data. The message names the cause and the remedy."""


def require(holds: bool, name: str, rule: str, value: object) -> None:
    """Refuse the setting `name` unless it follows its rule."""
    if not holds:
        raise UserError(f"{name} must be {rule}, but is {value!r}.")


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a wrong one, else all of them."""
    typed, known = str(name).lower(), list(known)
    swapped = [option for option in known if sorted(option.lower()) == sorted(typed)]
    nearest = swapped or difflib.get_close_matches(typed, known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."


def optional_module(name: str, extra: str) -> ModuleType:
    """Import a library that only one of the package's extras installs."""
    if find_spec(name) is None:
        raise UserError(f"this needs {name}. Install it with: pip install 'mctrain[{extra}]'")
    return import_module(name)
