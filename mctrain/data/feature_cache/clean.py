"""Removes what no run can use from the feature cache."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mctrain.data.feature_cache.fill import LOCK
from mctrain.data.feature_cache.shards import CODES, TABLE, features_folder, read_table, stamp
from mctrain.data.feature_cache.store import LOOKUPS

_ABANDONED_SECONDS = 3600  # since a partial file was last written


def remove_stale_features(cache_dir: str | Path) -> tuple[int, int]:
    """Remove damaged shards, those whose audio is all gone or changed, and what a kill left.

    Returns:
        How many shards were removed, and the bytes freed.
    """
    shards = freed = 0
    for folder in features_folder(cache_dir).glob("*-bins-*/"):
        names = {path.stem for s in (CODES, TABLE) for path in folder.glob(f"[!.]*{s}")}
        for path in (folder / name for name in names):
            with suppress(Timeout), FileLock(path.with_suffix(LOCK), timeout=0):
                if _is_stale(path):
                    shards += 1
                    freed += _remove(path.with_suffix(TABLE)) + _remove(path.with_suffix(CODES))
        freed += sum(map(_remove, _left_behind(folder)))
    return shards, freed


def _is_stale(path: Path) -> bool:
    table = read_table(path)
    return not table or (bool(table.stamps) and all(stamp(s[0]) != s for s in table.stamps))


def _left_behind(folder: Path) -> Iterator[Path]:
    """Partial files that nobody writes any more, and all lookup tables but the newest."""
    for path in folder.glob(".*.partial.*"):
        if time.time_ns() - stamp(path)[2] > _ABANDONED_SECONDS * 1e9:
            yield path
    lookups = (path for path in folder.glob(f"{LOOKUPS}/*/") if not path.suffix)
    yield from sorted(lookups, key=lambda path: stamp(path)[2])[:-1]


def _remove(path: Path) -> int:
    size = sum(max(0, stamp(file)[1]) for file in (path.iterdir() if path.is_dir() else [path]))
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    return size
