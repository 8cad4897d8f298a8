"""Atomic writes of files, and of the folders of a cache."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` once it is whole and on disk, and not before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_writer(path) as file:
        file.write(text.encode())


def default_cache_dir() -> Path:
    return Path(os.environ.get("MCTRAIN_CACHE") or "~/.cache/mctrain").expanduser()


def cached_folder(parent: Path, key: object, fill: Callable[[Path], object]) -> Path:
    """The folder under `parent` for `key`, which `fill` writes on first use.

    `repr(key)` must hold all that the contents depend on. Of several processes that ask at once,
    one fills the folder and the others wait. None ever sees it half written.
    """
    folder = parent / hashlib.sha256(repr(key).encode()).hexdigest()[:24]
    if folder.exists():
        return folder
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)  # left by a process that was killed
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder
