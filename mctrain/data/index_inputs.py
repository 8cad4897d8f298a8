"""The files that an index was made from, and whether they are still as they were."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Self, TypeVar

import msgspec
import numpy as np

from mctrain.data.readers.entry import Depends
from mctrain.data.soundfiles import AUDIO_SUFFIXES
from mctrain.files import atomic_writer

T = TypeVar("T")

MANY_FILES = 10_000  # of more audio files than this, a start looks at this many, and their folders
_WATCHED, _OTHERS = "inputs.msgpack", "inputs_unwatched.msgpack"
_SHARD_SUFFIXES = (".tar", ".parquet")
_MISSING = -1, 0, 0


class _Kind(IntEnum):
    LISTING = 0  # has changed if its content has
    BULK = 1  # audio, or a shard of it: if its size or its time has
    SUSPECT = 2  # missing or unreadable, or the folder of such a file: if anything has
    FOLDER = 3  # never, but if it is touched, all the files are looked at


class _Files(msgspec.Struct):
    """Columns with an entry for each file."""

    paths: bytes  # joined by NULs
    kinds: bytes
    stamps: bytes  # int64: the size, and the times of the last change of content and of status
    digests: list[bytes]  # empty but for listings

    @classmethod
    def of(cls, rows: Sequence[tuple[bytes, _Kind, tuple[int, int, int]]]) -> Self:
        paths, kinds, stamps = zip(*rows, strict=True) if rows else ((), (), ())
        pairs = zip(paths, kinds, strict=True)
        digests = [_digest(path) if kind == _Kind.LISTING else b"" for path, kind in pairs]
        return cls(b"\0".join(paths), bytes(kinds), np.array(stamps, np.int64).tobytes(), digests)

    def restamp(self) -> bool:
        """Look at the files again. Returns whether they hold what they did."""
        paths = self.paths.split(b"\0") if self.kinds else []
        kinds, before = np.frombuffer(self.kinds, np.uint8), np.frombuffer(self.stamps, "3i8")
        now = np.fromiter(map(_stamp, paths), "3i8", len(paths))
        self.stamps, differs = now.tobytes(), now != before
        if differs[kinds == _Kind.SUSPECT].any() or differs[kinds == _Kind.BULK, :2].any():
            return False
        touched = np.flatnonzero(differs.any(axis=1) & (kinds == _Kind.LISTING)).tolist()
        return all(not differs[n, 0] and _digest(paths[n]) == self.digests[n] for n in touched)


class _Watched(msgspec.Struct):
    files: _Files
    listed: bytes  # a digest of the names that the reader gave
    is_long_list: bool  # whether they are too many to ask for at each start
    cwd: str | None  # if paths were, or might be, taken from it


@dataclass
class InputRecorder:
    """Stamps each file before it is read, so that a change during the indexing is noticed later."""

    listed: list[bytes]
    rows: dict[bytes, tuple[bytes, _Kind, tuple[int, int, int]]]
    cwd: str | None = None

    @classmethod
    def start(cls, listed: Iterable[Path]) -> Self:
        names = _names(listed)
        recorder = cls(names, {})
        for name in names:
            is_bulk = os.fsdecode(name).lower().endswith((*AUDIO_SUFFIXES, *_SHARD_SUFFIXES))
            is_folder = not is_bulk and os.path.isdir(name)  # noqa: PTH112
            recorder._add(name, _Kind.BULK if is_bulk or is_folder else _Kind.LISTING)
        return recorder

    def without_depends(self, items: Iterable[T | Depends]) -> Iterator[T]:
        for item in items:
            if not isinstance(item, Depends):
                yield item
            elif item.path is None:
                self.cwd = str(Path.cwd())
            elif not item.is_bad:
                self._add(os.fsencode(item.path), _Kind.BULK)
            else:
                self._add(name := os.fsencode(item.path), _Kind.SUSPECT)
                if self.rows[name][2] == _MISSING and item.any_suffix:
                    self._add(os.path.dirname(name), _Kind.SUSPECT)  # noqa: PTH120

    def _add(self, name: bytes, kind: _Kind) -> None:
        if name not in self.rows or self.rows[name][1] < kind:
            self.rows[name] = name, kind, _stamp(name)

    def write(self, folder: Path, top: Path) -> bytes:
        """Write the record of the source at `top` in its index. Returns a digest of its list."""
        bulk = [row for row in self.rows.values() if row[1] == _Kind.BULK]
        stride = -(-len(bulk) // MANY_FILES) or 1
        watched = [row for row in self.rows.values() if row[1] != _Kind.BULK] + bulk[::stride]
        del bulk[::stride]
        is_long_list = len(self.listed) > MANY_FILES
        names = [row[0] for row in bulk] + self.listed * is_long_list
        folders = _folders(names, os.fsencode(top) if is_long_list else None)
        watched += [(name, _Kind.FOLDER, _stamp(name)) for name in folders]
        record = _Watched(_Files.of(watched), _list_digest(self.listed), is_long_list, self.cwd)
        for name, content in ((_WATCHED, record), (_OTHERS, _Files.of(bulk))):
            (folder / name).write_bytes(msgspec.msgpack.encode(content))
        return record.listed


def are_unchanged(
    folder: Path, list_files: Callable[[], Iterable[Path]] | None, is_thorough: bool = False
) -> bool:
    """Whether the inputs of the index in `folder` are as they were.

    Args:
        folder: The index's.
        list_files: Gives the files that its reader lists now. With None, neither those nor the
            current folder count.
        is_thorough: Whether to look at every audio file, however many there are.
    """
    watched = msgspec.msgpack.decode((folder / _WATCHED).read_bytes(), type=_Watched)
    before = watched.files.stamps
    if (list_files and watched.cwd not in (None, str(Path.cwd()))) or not watched.files.restamp():
        return False
    is_touched = watched.files.stamps != before
    asks = is_thorough or is_touched or not watched.is_long_list
    if list_files and asks and _list_digest(_names(list_files())) != watched.listed:
        return False
    if is_thorough or is_touched:
        others = msgspec.msgpack.decode((folder / _OTHERS).read_bytes(), type=_Files)
        if not others.restamp():
            return False
    if is_touched and list_files:
        with suppress(OSError), atomic_writer(folder / _WATCHED) as file:  # it may be read-only
            file.write(msgspec.msgpack.encode(watched))
    return True


def _stamp(path: bytes) -> tuple[int, int, int]:
    try:
        status = os.stat(path)  # noqa: PTH116, as pathlib is slow
    except (OSError, ValueError):
        return _MISSING
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(path: bytes) -> bytes:
    with suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        digest = hashlib.sha1(usedforsecurity=False)
        while block := file.read(2**16):
            digest.update(block)
        return digest.digest()[:8]
    return b""


def _names(paths: Iterable[Path]) -> list[bytes]:
    return sorted(set(map(os.fsencode, paths)))


def _list_digest(names: list[bytes]) -> bytes:
    return hashlib.sha1(b"\0".join(names), usedforsecurity=False).digest()


def _folders(files: Iterable[bytes], top: bytes | None) -> list[bytes]:
    """Those of `files`, and all between them and `top`."""
    folders = {name.rpartition(b"/")[0] for name in files}
    for folder in list(folders) if top else ():
        while top and folder.startswith(top + b"/"):
            folders.add(folder := folder.rpartition(b"/")[0])
    return sorted(folders)
