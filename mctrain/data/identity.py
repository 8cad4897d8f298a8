"""Tells which cuts are the same speech, though they are renamed, moved or perturbed."""

import hashlib
import io
import re
import zlib
from pathlib import Path

import numpy as np

# What an index keeps of each cut. Its span is in milliseconds of the unperturbed recording.
KEYS = np.dtype(
    [("id", "<u8"), ("audio", "<u8"), ("start", "<u4"), ("length", "<u4"), ("text", "<u4")]
)
COPY_BITS = 0xFFFF
_FACTOR = r"(?:[stv]p|speed|tempo)"
_PERTURBATIONS = re.compile(
    r"_(?:[stv]p[\d.]+|rvb)"  # lhotse's: speed, tempo, volume and reverberation
    rf"|(?<![^-_/])(?:{_FACTOR}[-_]?\d\.\d+|(?:rev|rvb|reverb)\d+)[-_/]"  # Kaldi's prefixes
    rf"|[-_#]{_FACTOR}[-_]?\d\.\d+"
    r"|(?:[-_](?:reverb|rvb|noise|music|babble|aug)\d*)+$"  # and its suffixes
    r"|^(?:reverb|rvb|noise|music|babble|aug)\d*-"
)
_PROBE_BYTES, _QUIET_PROBE_BYTES = 2**10, 2**20
_MIN_DISTINCT_BYTES = 24


def text_hash(text: str) -> int:
    """64 bits."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def id_hash(cut_id: str) -> int:
    """64 bits. Those of the perturbed copies of one cut differ only in `COPY_BITS`."""
    original = text_hash(_PERTURBATIONS.sub("", cut_id))
    return original & ~COPY_BITS | zlib.crc32(cut_id.encode()) & COPY_BITS


def content_key(audio: Path | bytes) -> str:
    """A name for an audio file that follows from its size and a few of its bytes."""
    with io.BytesIO(audio) if isinstance(audio, bytes) else io.FileIO(audio) as file:
        file.seek((size := file.seek(0, io.SEEK_END)) // 2)
        probe = file.read(min(_PROBE_BYTES, size // 2))
        if len(set(probe)) < _MIN_DISTINCT_BYTES:  # silence, which other files have too
            file.seek(0)
            probe = file.read(_QUIET_PROBE_BYTES)
    return f"{size} {hashlib.sha1(probe, usedforsecurity=False).hexdigest()}"


def combined(*columns: np.ndarray) -> np.ndarray:
    """One 64-bit hash for each row of `columns`."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes ^= column.astype(np.uint64, copy=False)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def originals(keys: np.ndarray) -> np.ndarray:
    """Equal for the perturbed copies of a cut."""
    return keys["id"] | np.uint64(COPY_BITS)


def stretches(keys: np.ndarray) -> np.ndarray:
    """Equal for the same span of the same audio."""
    return combined(keys["audio"], keys["start"], keys["length"])


def labels(keys: np.ndarray) -> np.ndarray:
    """Equal for the same text with the same duration."""
    return combined(keys["text"], keys["length"])


def likenesses(keys: np.ndarray) -> np.ndarray:
    """(2, N). Cuts of different corpora are the same speech if either hash is equal."""
    return np.stack([stretches(keys), combined(originals(keys), keys["text"])])


def among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """As `np.isin`, for a sorted `ordered`."""
    if not len(ordered):
        return np.zeros(values.shape, bool)
    return ordered[np.searchsorted(ordered, values).clip(max=len(ordered) - 1)] == values


def is_alike(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """For each cut, whether one of its `likenesses` is among the sorted `ordered`."""
    same_audio, same_name = among(likenesses(keys), ordered)
    return same_audio | same_name


def lowest_among_copies(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each cut of one corpus, the lowest of `values` over it and all its copies.

    Two cuts are copies if their ids differ only in a perturbation, or if over half of the shorter
    one is the same stretch of the same audio. A copy of a copy is a copy.
    """
    groupings = _equal_groups(originals(keys)), _overlapping_groups(keys)
    values, is_changed = values.copy(), True
    while is_changed:
        is_changed = False
        for order, firsts in groupings:
            if len(firsts) < len(order):
                lowest = np.minimum.reduceat(before := values[order], firsts)
                values[order] = after = lowest.repeat(np.diff(firsts, append=len(order)))
                is_changed |= bool((after != before).any())
    return values


def _equal_groups(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows, and where in it each group starts."""
    ordered = values[order := np.argsort(values)]
    return order, np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])


def _overlapping_groups(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((keys["start"], keys["audio"]))
    audio, lengths = keys["audio"][order], keys["length"][order].astype(np.int64)
    # The recordings are laid end to end on one time line.
    starts = (np.r_[0, np.cumsum(audio[1:] != audio[:-1])] << 32) + keys["start"][order]
    ends = starts + lengths
    is_furthest = ends == np.maximum.accumulate(ends)
    earlier = np.maximum.accumulate(np.where(is_furthest, np.arange(len(ends)), 0))[:-1]
    overlap = np.minimum(ends[earlier], ends[1:]) - starts[1:]
    is_apart = 2 * overlap <= np.minimum(lengths[earlier], lengths[1:])
    return order, np.flatnonzero(np.r_[True, is_apart])
