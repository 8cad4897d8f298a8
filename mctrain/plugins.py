"""Registries of the parts that an installed package can add: encoders, objectives and readers."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from mctrain.errors import UserError, suggest

T = TypeVar("T")


class Registry(Generic[T]):
    """Parts by name, from calls to `register` and from one group of entry points.

    Args:
        group: The entry-point group, such as `mctrain.encoders`.
        check: Raises ValueError for an object that is not such a part.
    """

    def __init__(self, group: str, check: Callable[[str, T], object] | None = None) -> None:
        self.group, self._check = group, check
        self._parts: dict[str, T] = {}
        self._entry_points: dict[str, list[Any]] | None = None

    def register(self, name: str, part: T) -> None:
        """Add `part`. A notebook may define its part again, but no other may take its name."""
        if self._check:
            self._check(name, part)
        if name in self._parts and _origin(self._parts[name]) != _origin(part):
            raise UserError(
                f"{self.group}: {_origin(part)} cannot be named {name}, which is already the name "
                f"of {_origin(self._parts[name])}."
            )
        self._parts[name] = part

    def names(self) -> list[str]:
        """Those of all parts. No plug-in is imported for this."""
        return list({**self._parts, **self._installed()})

    def get(self, name: str) -> T | None:
        """The part of this name, if there is one. Only its own plug-in is imported."""
        if name not in self._parts and (points := self._installed().get(name)):
            if len({point.value for point in points}) > 1:
                packages = " and ".join(sorted(point.dist.name for point in points))
                raise UserError(f"{packages} each add {name} to {self.group}. Uninstall one.")
            try:
                self.register(name, points[0].load())
            except Exception as error:  # it is the package's code
                raise UserError(
                    f"the plug-in {name} ({points[0].value}, in {self.group}) cannot be "
                    f"used: {error!r}"
                ) from error
        return self._parts.get(name)

    def __getitem__(self, name: str) -> T:
        if (part := self.get(name)) is None:
            advice = suggest(name, self.names()) if self.names() else ""
            raise UserError(f"no installed package adds {name} to {self.group}. {advice}".strip())
        return part

    def all(self) -> dict[str, T]:
        """Every part, with all plug-ins imported."""
        return {name: part for name in self.names() if (part := self.get(name)) is not None}

    def distribution(self, name: str) -> str | None:
        """The installed package whose entry point has this name."""
        points = self._installed().get(name)
        return points[0].dist.name if points else None

    def _installed(self) -> dict[str, list[Any]]:
        if self._entry_points is None:
            from importlib.metadata import entry_points

            self._entry_points = {}
            for point in entry_points(group=self.group):
                self._entry_points.setdefault(point.name, []).append(point)
        return self._entry_points


def _origin(part: Any) -> str:
    named = part if hasattr(part, "__name__") else type(part)
    return ".".join(filter(None, (getattr(named, "__module__", None), named.__name__)))
