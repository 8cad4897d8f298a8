"""Keeps one current index for each source in the cache, and removes those that are outdated.

A source has a folder under `index/`, with an entry for each state that it was indexed in. A process
holds a shared lock on the entry that it uses, so none is removed from under a run.
"""

import fcntl
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout

from mctrain.data.index_inputs import are_unchanged
from mctrain.data.index_writer import CUTS
from mctrain.files import fill_folder, is_whole, key_name

T = TypeVar("T")

VERSION = 8  # raise it when readers, text rules or an index's files come to give something else
_ENTRIES = f"v{VERSION}-{'?' * 24}"
_LOCK = "lock"


def current_entry(
    cache: Path,
    key: object,
    open_if_current: Callable[[Path], T | None],
    build: Callable[[Path], object],
) -> Path | T:
    """What `open_if_current` makes of an entry of the source `key`, else a new entry's folder.

    Of several processes that ask at once, one calls `build` and the others wait for its entry.
    """
    slot, tried = cache / "index" / key_name(key), set[Path]()

    def look() -> T | None:
        for entry in set(slot.glob(_ENTRIES)) - tried:
            tried.add(entry)
            with suppress(FileNotFoundError, msgspec.DecodeError):  # purged, or being removed
                if is_whole(entry) and (opened := open_if_current(entry)) is not None:
                    if len(list(slot.glob("v*"))) > 1:
                        with suppress(OSError, Timeout), FileLock(slot / _LOCK, timeout=0):
                            _remove_others(entry)
                    return opened
        return None

    if (opened := look()) is not None:
        return opened
    slot.mkdir(parents=True, exist_ok=True)
    with FileLock(slot / _LOCK):
        if (opened := look()) is not None:
            return opened
        fill_folder(entry := slot / f"v{VERSION}-{os.urandom(12).hex()}", build)
        _remove_others(entry)
    return entry


def hold(entry: Path) -> int:
    """A descriptor of the entry's cuts. While it is open, the entry is not removed."""
    descriptor = os.open(entry / CUTS, os.O_RDONLY)
    with suppress(OSError):  # on a file system without locks
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def remove_stale_indexes(cache_dir: Path) -> tuple[int, int]:
    """Remove the indexes that no run is using and whose source has changed or is gone.

    Args:
        cache_dir: The cache. Indexes that other versions of mctrain made go too.

    Returns:
        How many were removed, and the bytes that this freed.
    """
    sizes = []
    for slot in (path for path in (cache_dir / "index").glob("*") if path.is_dir()):
        if (slot / CUTS).exists():  # up to 0.2.0, this was the entry itself
            sizes.append(_remove(slot))
            continue
        with suppress(Timeout), FileLock(slot / _LOCK, timeout=0):
            sizes += [_remove(entry) for entry in slot.glob("v*") if _is_stale(entry)]
    removed = [size for size in sizes if size is not None]
    return len(removed), sum(removed)


def _is_stale(entry: Path) -> bool:
    with suppress(OSError, msgspec.DecodeError):
        return not (entry.match(_ENTRIES) and is_whole(entry) and are_unchanged(entry, None, True))
    return True


def _remove_others(entry: Path) -> None:
    for other in set(entry.parent.glob("v*")) - {entry}:
        _remove(other)


def _remove(entry: Path) -> int | None:
    """The bytes freed, or None if a process is using the entry."""
    with suppress(OSError), (entry / CUTS).open("ab") as cuts:
        fcntl.flock(cuts, fcntl.LOCK_EX | fcntl.LOCK_NB)
        size = sum(path.stat().st_size for path in entry.rglob("*") if path.is_file())
        (entry / CUTS).unlink()
        cuts.close()
        shutil.rmtree(entry)
        return size
    return None
