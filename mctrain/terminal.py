"""Messages and progress bars, on standard error: standard output is left to results."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track

T = TypeVar("T")

# Markup is off because messages quote users' text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    console.print(message, soft_wrap=True)


def with_progress(items: Iterable[T], label: str, total: float | None = None) -> Iterable[T]:
    """Iterate behind a progress bar, if there is a terminal to show it."""
    if not console.is_terminal:
        return items
    return track(items, escape(label), total, console=console, transient=True)
