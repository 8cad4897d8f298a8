"""Reads users' text files, and writes files and the folders of a cache atomically."""

import gzip
import hashlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from filelock import FileLock

from mctrain.errors import UserError
from mctrain.outputs import guard_of

_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|%~]|^\.')
_CONTENTS = ".contents.json"
_MAX_NAME_BYTES = 180
_PARTIAL_TAIL = 50  # characters of a name, which leaves room for a prefix in any script


def numbered_lines(path: Path, blanks: str | None = None) -> Iterator[tuple[int, str]]:
    """The lines of a text file that are not blank, stripped of `blanks` or of any space."""
    with _text_file(path) as file:
        for number, line in enumerate(file, 1):
            if line := line.strip(blanks):
                yield number, line


def read_text(path: Path) -> str:
    with _text_file(path) as file:
        return file.read()


@contextmanager
def _text_file(path: Path) -> Iterator[TextIO]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{path} cannot be read: {cause}.") from error


def escaped(text: str, special: re.Pattern[str]) -> str:
    """With the characters that mean something to a format written as in a URL."""
    return special.sub(lambda match: "".join(f"%{b:02X}" for b in match[0].encode()), text)


def printable(text: str) -> str:
    """With the bytes of a file name that are not UTF-8 as escapes, which JSON reads back."""
    return text.encode(errors="backslashreplace").decode()


def file_name(text: str) -> str:
    """A file name that follows from `text` alone, stays in its folder, and is no other text's."""
    name = escaped(printable(text), _UNSAFE).encode()
    if len(name) <= _MAX_NAME_BYTES:
        return name.decode() or "%"
    return (
        f"{name[:_MAX_NAME_BYTES].decode(errors='ignore')}~{hashlib.sha256(name).hexdigest()[:16]}"
    )


@contextmanager
def atomic_path(path: Path, sync: bool = True) -> Iterator[Path]:
    """A file to write, which replaces `path` once it is whole, and with `sync` on disk.

    If an `OutputGuard` is in effect for `path`, it records the file, or refuses it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(4).hex()}.partial.{path.name[-_PARTIAL_TAIL:]}")
    try:
        yield partial
        if sync:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        if guard := guard_of(path):
            guard.replace(partial, path)
        else:
            partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    with atomic_path(path) as partial, partial.open("wb") as file:
        yield file


@contextmanager
def line_writer(path: Path) -> Iterator[Callable[[str], object]]:
    """A function that adds a line to an atomic file, which is gzipped if its name says so."""
    with atomic_writer(path) as file, ExitStack() as stack:
        is_packed = path.suffix.lower() == ".gz"
        sink = stack.enter_context(gzip.GzipFile("", "wb", 3, file, mtime=0)) if is_packed else file
        yield lambda line: sink.write(line.encode() + b"\n")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with line_writer(path) as write:
        for line in lines:
            write(line)


def write_text(path: Path, text: str) -> None:
    with atomic_writer(path) as file:
        file.write(text.encode())


def stamp(path: Path) -> tuple[str, int, int, int]:
    """What changes when the file does."""
    try:
        status = path.stat()
    except (OSError, ValueError):  # what is missing is named when it is read
        return str(path), -1, 0, 0
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def default_cache_dir() -> Path:
    return Path(os.environ.get("MCTRAIN_CACHE") or "~/.cache/mctrain").expanduser()


def cached_folder(parent: Path, key: object, fill: Callable[[Path], object]) -> Path:
    """The folder under `parent` for `key`, which `fill` writes on first use.

    `repr(key)` must hold all that the contents depend on. Of several processes that ask at once,
    one fills the folder and the others wait. None ever sees it half written, and one that
    has lost a file is filled again.
    """
    folder = parent / key_name(key)
    if not is_whole(folder):
        parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not is_whole(folder):
                fill_folder(folder, fill)
    return folder


def key_name(key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:24]


def fill_folder(folder: Path, fill: Callable[[Path], object]) -> None:
    """Replace `folder` with what `fill` writes, and a list of it. The caller holds a lock."""
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)  # left by a process that was killed
    partial.mkdir()
    try:
        fill(partial)
        files = (path for path in partial.rglob("*") if path.is_file())
        sizes = {str(path.relative_to(partial)): path.stat().st_size for path in files}
        (partial / _CONTENTS).write_text(json.dumps(sizes))
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def is_whole(folder: Path) -> bool:
    """Whether all that `fill_folder` wrote is there. Scratch disks purge files, or empty them."""
    try:
        sizes = json.loads((folder / _CONTENTS).read_bytes())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False
