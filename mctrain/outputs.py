"""The guard that keeps a command from replacing its inputs, or any file that is not its to replace.

Each output folder has a hidden record of what was written there. The record is only appended to,
and a file is entered before it takes its place, so a kill or a second process leaves it true.
"""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from mctrain.errors import UserError
from mctrain.run_files import REPORT

RECORD = ".mctrain-outputs"
_MAX_NAMED = 5  # files in one message
_active: list["OutputGuard"] = []  # not a ContextVar, which a writer's thread would not inherit


class _Entry(NamedTuple):
    command: str
    source: str  # the one input that the file was made from, relative to the record, or ""
    digest: str


class OutputGuard:
    """Inside `with`, the writers of `mctrain.files` consult it for every file under `folder`.

    Args:
        command: Who writes. A command may replace only its own files, and only unchanged ones.
        folder: The output folder, which holds the record.
        inputs: Files that are never replaced. They are iterated only if some output exists.
        overwrite: Whether files that are not the command's own may be replaced.
        adopt: Whether files that are in no record count as the command's own, as in a run
            folder from before there were records.
        remedy: How the user asks for `overwrite`.
    """

    def __init__(
        self,
        command: str,
        folder: Path,
        inputs: Iterable[Path] = (),
        overwrite: bool = False,
        adopt: bool = False,
        remedy: str = "--overwrite",
    ) -> None:
        self.command, self.folder = command, folder.absolute()
        self._inputs, self._overwrite, self._adopt, self._remedy = inputs, overwrite, adopt, remedy
        self._sources: dict[Path, Path] = {}
        self._records: dict[str, _Record] = {}
        self._written: dict[tuple[int, ...], Path] = {}

    @classmethod
    def of_file(cls, command: str, path: Path, inputs: Iterable[Path], overwrite: bool) -> Self:
        """The guard of a command that writes the one file `path`, which is checked at once."""
        guard = cls(command, path.parent, inputs, overwrite)
        guard.check([path])
        return guard

    def __enter__(self) -> Self:
        _active.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.remove(self)

    def check(self, outputs: Iterable[Path] | Mapping[Path, Path]) -> None:
        """Refuse now, before the long work, if any of these could not be written or deleted.

        A mapping gives each output's one input. No other input's output is then replaced by it.
        """
        if isinstance(outputs, Mapping):
            self._sources |= {path.absolute(): source for path, source in outputs.items()}
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not nearest.is_dir():
            raise UserError(f"{nearest} is a file, so it cannot hold the output.")
        if not os.access(nearest, os.W_OK):
            raise UserError(f"{nearest} is read-only, so it cannot hold the output.")
        if objections := list(filter(None, map(self._objection, outputs))):
            raise UserError(self._refusal(objections))

    def replace(self, partial: Path, path: Path) -> None:
        """Record the finished file `partial`, and move it to `path`, or beside it if refused."""
        try:
            if objection := self._objection(path):
                raise UserError(self._refusal([objection]))
        except UserError as error:
            spare = partial.rename(
                partial.with_name("new" + partial.name.replace(".partial", "", 1))
            )
            raise UserError(f"{error} The new file is kept as {spare}.") from None
        entry = self._entry(path, _digest(partial), str(self.folder))
        self._record(str(self.folder)).add(
            path.absolute().relative_to(self.folder).as_posix(), entry
        )
        self._written[_version(partial.stat())] = path.absolute()
        partial.replace(path)

    def _objection(self, path: Path) -> str | None:
        """Why replacing `path` needs `overwrite`. Raises if even that would not do."""
        try:
            status = path.stat()
        except FileNotFoundError:
            is_refused = path.is_symlink() and not self._overwrite
            return f"{path} is a link that mctrain did not write" if is_refused else None
        except NotADirectoryError as error:
            raise UserError(f"{path} cannot be written: a folder above it is a file.") from error
        if not stat.S_ISREG(status.st_mode):
            raise UserError(f"{path} is a folder or a device, not a file. Choose another output.")
        if twin := self._written.get(_version(status)):
            if twin != path.absolute():
                raise UserError(f"{path} and {twin} are one file here, and both are outputs.")
            return None
        if (status.st_dev, status.st_ino) in self._input_identities:
            raise UserError(f"{path} is an input, which is never replaced. Choose another output.")
        return None if self._overwrite else self._difference(path)

    def _difference(self, path: Path) -> str | None:
        """An earlier command's output folder may be any of those above the file."""
        name, digest, reason = "", _digest(path), None
        folder = str(path.absolute())
        while (parts := os.path.split(folder))[1]:
            folder, name = parts[0], f"{parts[1]}/{name}" if name else parts[1]
            if not (entries := self._record(folder).entries(name)):
                continue
            wanted = self._entry(path, digest, folder)
            # The last entry for these contents says whose they are.
            written = next((entry for entry in reversed(entries) if entry.digest == digest), None)
            if written == wanted:
                return None
            if written is None:
                reason = reason or f"{path} has changed since mctrain wrote it"
            elif written.command != wanted.command:
                reason = f"{path} was written by `mctrain {written.command}`"
            else:
                reason = f"{path} was made from {Path(folder, written.source).resolve()}"
        return reason or (None if self._adopt else f"mctrain has no record of writing {path}")

    def _entry(self, path: Path, digest: str, folder: str) -> _Entry:
        source = self._sources.get(path.absolute())
        relative = os.path.relpath(source.resolve(), os.path.realpath(folder)) if source else ""
        # `report` may renew the page that `train` wrote, and the reverse.
        return _Entry("report" if path.name == REPORT else self.command, relative, digest)

    def _record(self, folder: str) -> "_Record":
        if folder not in self._records:
            self._records[folder] = _Record(Path(folder, RECORD))
        return self._records[folder]

    @cached_property
    def _input_identities(self) -> set[tuple[int, int]]:
        """Device and inode are the same for every link to a file and every spelling of its path."""
        identities = set()
        for path in self._inputs:
            with suppress(OSError, ValueError):  # a missing input is named when it is read
                status = path.stat()
                identities.add((status.st_dev, status.st_ino))
        return identities

    def _refusal(self, objections: list[str]) -> str:
        more = len(objections) - _MAX_NAMED
        listed = "; ".join(objections[:_MAX_NAMED]) + (f"; and {more:,} more" if more > 0 else "")
        them = "them" if objections[1:] else "it"
        return f"{listed}. Choose another output, or give {self._remedy} to replace {them}."


class _Record:
    """A line of JSON for each version of each file: its name, and then its `_Entry`."""

    def __init__(self, path: Path) -> None:
        self._path, self._bytes_read = path, 0
        self._entries: dict[str, list[_Entry]] = {}

    def entries(self, name: str) -> list[_Entry]:
        """The oldest first, with those that other processes have added meanwhile."""
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                if line.endswith(b"\n"):
                    self._bytes_read += len(line)
                    with suppress(TypeError, ValueError):  # a kill may have torn it
                        file_name, *entry = json.loads(line)
                        self._entries.setdefault(file_name, []).append(_Entry(*entry))
        return self._entries.get(name, [])

    def add(self, name: str, entry: _Entry) -> None:
        if self.entries(name)[-1:] != [entry]:
            with self._path.open("ab", buffering=0) as file:
                is_torn = file.tell() != self._bytes_read
                file.write(b"\n" * is_torn + json.dumps([name, *entry]).encode() + b"\n")


def guard_of(path: Path) -> OutputGuard | None:
    """The innermost guard in effect whose folder holds `path`."""
    return next((g for g in reversed(_active) if path.absolute().is_relative_to(g.folder)), None)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
