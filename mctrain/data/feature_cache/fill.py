"""Fills the feature cache on many cores. Machines that share its folder share the work."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch.utils.data import DataLoader

from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.data.feature_cache.decoding import decode_in_order
from mctrain.data.feature_cache.shards import (
    audio_identity,
    digest,
    read_table,
    shards_folder,
    span_key,
    write_shard,
)
from mctrain.data.feature_cache.store import FeatureCache
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.features.stored_rows import to_bytes
from mctrain.terminal import console, say, with_progress

LOCK = ".lock"
SHARD_SECONDS = 2 * 3600  # of audio: 58 MB, and as much as a stop loses of each core's work
_SCANNED_AT_ONCE = 5000
_SPARE_BYTES = 10**9  # left on the disk, unless the cache needs less than that
_REPORT_SECONDS = 300
_SCAN = np.dtype([("key", "u8"), ("recording", "u8"), ("start", "f8"), ("seconds", "f8")])


@dataclass(frozen=True)
class _Job:
    """The cuts of one shard. Its name follows from their keys, so all machines agree on it."""

    corpus: int
    rows: np.ndarray
    keys: np.ndarray
    seconds: float


@dataclass
class Filled:
    seconds: float = 0.0  # of audio that this process stored
    faults: list[str] = field(default_factory=list)  # of the cuts that could not be read


def fill_cache(
    corpora: Sequence[Corpus], frontend: Frontend, cache_dir: str | Path, workers: int
) -> Filled:
    """Store the features of the cuts that the cache lacks, and say their size first.

    Args:
        corpora: With the `rows` to store.
        frontend: The model's, which takes fbank.
        cache_dir: As `data.cache_dir`.
        workers: Processes. With 0 or 1, this one does the work.

    Raises:
        UserError: The disk has too little room, or cannot be written.
    """
    folder, cache = shards_folder(cache_dir, frontend), FeatureCache.open(cache_dir, frontend)
    jobs = [job for number in range(len(corpora)) for job in _jobs(corpora, number, cache, workers)]
    filled, seconds = Filled(), sum(job.seconds for job in jobs)
    if not jobs:
        return filled
    folder.mkdir(parents=True, exist_ok=True)
    _announce(folder, seconds, int(frontend.lengths(np.float64(seconds))) * frontend.mel_bins)
    done, started = 0.0, time.monotonic()
    reported = started
    for waits in (False, True):  # the second round is for those that another process was filling
        work, busy = partial(_fill_shard, corpora, frontend, folder, waits), []
        for job, result in _in_parallel(work, jobs, workers, "Caching features"):
            if isinstance(result, OSError):
                raise UserError(f"cannot write the feature cache in {folder}: {result}") from result
            if result is None:
                busy.append(job)
                continue
            filled.seconds, done = filled.seconds + result.seconds, done + job.seconds
            filled.faults += result.faults
            if not console.is_terminal and (now := time.monotonic()) > reported + _REPORT_SECONDS:
                say(f"Cached {done / seconds:.0%} in {(now - started) / 60:.0f} min")
                reported = now
        jobs = busy
    FeatureCache.open(cache_dir, frontend)  # which writes the lookup table for those who read it
    return filled


def _jobs(
    corpora: Sequence[Corpus], number: int, cache: FeatureCache | None, workers: int
) -> Iterator[_Job]:
    """Whole recordings, each from front to back. Bounds do not depend on what is cached."""
    corpus = corpora[number]
    starts = range(0, len(corpus.rows), _SCANNED_AT_ONCE)
    scan, label = np.empty(len(corpus.rows), _SCAN), f"Listing {corpus.name}"
    for start, part in _in_parallel(partial(_scan, corpus), starts, workers, label):
        scan[start : start + len(part)] = part
    _, firsts, recordings = np.unique(scan["recording"], return_index=True, return_inverse=True)
    order = np.lexsort((scan["start"], firsts[recordings]))
    scan, rows = scan[order], corpus.rows[order]
    is_new = np.diff(recordings[order], prepend=-1) != 0
    before = np.cumsum(scan["seconds"]) - scan["seconds"]
    shards = np.maximum.accumulate(np.where(is_new, before // SHARD_SECONDS, 0))
    missing = np.flatnonzero(~cache.holds(scan["key"])) if cache else np.arange(len(scan))
    for places in np.split(missing, np.flatnonzero(np.diff(shards[missing])) + 1):
        if len(places):
            yield _Job(number, rows[places], scan["key"][places], scan["seconds"][places].sum())


def _scan(corpus: Corpus, start: int) -> np.ndarray:
    scanned = []
    for utterance in corpus.each(corpus.rows[start : start + _SCANNED_AT_ONCE]):
        identity, cut = audio_identity(utterance), utterance.cut
        scanned.append((span_key(identity, cut), digest(identity), cut.start, cut.duration))
    return np.array(scanned, _SCAN)


def _announce(folder: Path, seconds: float, size: int) -> None:
    free = shutil.disk_usage(folder).free
    need = f"{seconds / 3600:,.1f} hours take {shown_size(size)} in {folder}"
    if size + min(size, _SPARE_BYTES) > free:
        raise UserError(
            f"the features of {need}, which has only {shown_size(free)} free. Set data.cache_dir "
            "to a larger disk, free some room with `mctrain cache --clean`, or train from the "
            "audio with features.cache=false."
        )
    say(f"Caching features: {need}, which has {shown_size(free)} free. A stop keeps what is done")


def shown_size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _fill_shard(
    corpora: Sequence[Corpus], frontend: Frontend, folder: Path, waits: bool, job: _Job
) -> Filled | OSError | None:
    """None if another process is filling it. A worker's exception would come as a traceback."""
    path, filled = folder / f"{digest(job.keys.tolist()):016x}", Filled()
    try:
        with FileLock(path.with_suffix(LOCK), timeout=-1 if waits else 0):
            if not read_table(path):
                utterances = corpora[job.corpus].utterances(job.rows)
                write_shard(path, _encoded(utterances, job.keys.tolist(), frontend, filled))
    except Timeout:
        return None
    except OSError as error:
        return error
    return filled


def _encoded(
    utterances: list[Utterance], keys: list[int], frontend: Frontend, filled: Filled
) -> Iterator[tuple[Utterance, int, np.ndarray]]:
    """A cut that cannot be read stays out, so that training meets its fault and counts it."""
    for utterance, key, audio in zip(utterances, keys, decode_in_order(utterances), strict=True):
        try:
            if isinstance(audio, UserError):
                raise audio
            utterance.refuse_silence(audio[0])
        except UserError as error:
            filled.faults.append(str(error))
            continue
        filled.seconds += utterance.cut.duration
        yield utterance, key, to_bytes(frontend(*audio).numpy())


@dataclass(frozen=True)
class _Work:
    """A torch dataset, since torch's workers take one thread each and end with their parent."""

    function: Callable[[Any], Any]

    def __getitem__(self, item: Any) -> tuple[Any, Any]:
        return item, self.function(item)


def _in_parallel(
    function: Callable[[Any], Any], items: Sequence[Any], workers: int, label: str
) -> Iterator[tuple[Any, Any]]:
    """Each item with its result, as they are finished."""
    workers = min(workers, len(items))
    loader: DataLoader[Any] = DataLoader(
        _Work(function),  # type: ignore[arg-type]
        batch_size=None,
        sampler=items,
        collate_fn=tuple,
        num_workers=workers if workers > 1 else 0,
        in_order=workers <= 1,
        generator=torch.Generator(),  # so that the global one is left alone
    )
    yield from with_progress(loader, label, len(items))
