"""Finds and reads cuts in the feature cache."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.data.feature_cache.shards import (
    CODES,
    TABLE,
    cut_key,
    read_table,
    shards_folder,
    stamp,
)
from mctrain.data.identity import among
from mctrain.data.notes import tell
from mctrain.data.readers.entry import Note
from mctrain.features.frontend import Frontend
from mctrain.files import cached_folder

LOOKUPS = "lookups"


@dataclass(frozen=True)
class FeatureCache:
    """The shards that were whole when it was opened. All processes map one table of their cuts."""

    folder: Path
    bins: int
    shards: tuple[str, ...]
    lookup: Path

    @classmethod
    def open(cls, cache_dir: str | Path, frontend: Frontend) -> Self | None:
        """The cached features that `frontend` takes, if there are any."""
        folder = shards_folder(cache_dir, frontend)
        tables = sorted(folder.glob(f"[!.]*{TABLE}")) if frontend.kind == "fbank" else []
        if not tables:
            return None
        key = [(p.stem, stamp(p)[1:], stamp(p.with_suffix(CODES))[1]) for p in tables]
        lookup = cached_folder(folder / LOOKUPS, key, partial(_write_lookup, tables))
        cache = cls(folder, frontend.mel_bins, tuple(path.stem for path in tables), lookup)
        return cache if len(cache._columns[0]) else None

    def read(
        self, utterance: Utterance, first: int = 0, count: int | None = None
    ) -> np.ndarray | None:
        """A cut's (frames, bins) codes, or at most `count` from frame `first`. None if not here."""
        keys, places = self._columns
        key = np.uint64(cut_key(utterance))
        if (row := keys.searchsorted(key)) == len(keys) or keys[row] != key:
            return None
        shard, start, frames = places[row].tolist()
        frames = max(0, frames - first if count is None else min(count, frames - first))
        codes, path = np.empty((frames, self.bins), np.uint8), f"{self.folder}/{self.shards[shard]}"
        try:
            with open(path + CODES, "rb", buffering=0) as file:  # noqa: PTH123, as pathlib is slow
                file.seek((start + first) * self.bins)
                if file.readinto(codes.data) == codes.nbytes:
                    return codes
        except OSError:
            pass
        tell(Note("cache", f"files in {self.folder} are gone or damaged, so their audio is read."))
        return None

    def holds(self, keys: np.ndarray) -> np.ndarray:
        """For each of these `cut_key`s, whether its cut is here."""
        return among(keys, self._columns[0])

    def share_of(self, corpus: Corpus) -> float:
        """The share of the corpus's `rows` that are here."""
        keys = np.array([cut_key(utterance) for utterance in corpus.each(corpus.rows)], np.uint64)
        return float(self.holds(keys).mean())

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        """The keys in order, and for each its shard, its first frame there and its frames."""
        return [np.asarray(np.load(self.lookup / f"{n}.npy", "r")) for n in ("keys", "places")]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder, self.bins, self.shards, self.lookup)


def _write_lookup(tables: list[Path], folder: Path) -> None:
    keys, places = [np.zeros(0, np.uint64)], [np.zeros((0, 3), np.uint32)]
    for shard, table in enumerate(map(read_table, tables)):
        if table:
            frames = np.array(table.frames)
            columns = np.full(len(frames), shard), np.cumsum(frames) - frames, frames
            keys.append(np.array(table.keys, np.uint64))
            places.append(np.stack(columns, axis=1).astype(np.uint32))
    all_keys = np.concatenate(keys)
    order = np.argsort(all_keys, kind="stable")
    np.save(folder / "keys.npy", all_keys[order])
    np.save(folder / "places.npy", np.concatenate(places)[order])
