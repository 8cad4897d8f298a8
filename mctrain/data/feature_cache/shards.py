"""The cache's files. A shard is NAME.codes, the bytes of many cuts, and NAME.table, their keys."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
from lhotse.cut import Cut
from lhotse.cut.data import DataCut

from mctrain.data.audio import Utterance
from mctrain.data.identity import text_hash
from mctrain.features.frontend import Frontend
from mctrain.files import atomic_writer

CODES, TABLE = ".codes", ".table"
_VERSION = 1  # raise it when the features, the keys or these files come to hold something else
Stamp = tuple[bytes, int, int]  # an audio file's path, size and time of change


class Table(msgspec.Struct):
    keys: list[int]
    frames: list[int]
    size: int  # of the codes, in bytes
    stamps: list[Stamp]  # of all its audio files


def features_folder(cache_dir: str | Path) -> Path:
    return Path(cache_dir).expanduser().absolute() / "features"


def shards_folder(cache_dir: str | Path, frontend: Frontend) -> Path:
    name = f"{frontend.mel_bins}-bins-{frontend.sample_rate}-hz-v{_VERSION}"
    return features_folder(cache_dir) / name


def stamp(path: str | bytes | Path) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116, as the path may be bytes
    except (OSError, ValueError):
        return os.fsencode(path), -1, 0
    return os.fsencode(path), status.st_size, status.st_mtime_ns


def audio_identity(utterance: Utterance) -> tuple[object, ...]:
    """What tells a cut's recording and channels from any others, and from their earlier states."""
    cut, stamps = utterance.cut, list(map(stamp, utterance.files()))
    if not isinstance(cut, DataCut) or not cut.recording:
        return stamps, msgspec.json.encode(cut.to_dict())
    recording = cut.recording
    # Shar and memory hold each cut's own audio, under the id of the recording that it was cut from.
    sources = [
        (s.source if s.source and isinstance(s.source, str) else cut.id, s.channels)
        for s in recording.sources
    ]
    transforms = recording.to_dict()["transforms"] if recording.transforms else None
    return stamps, recording.id, sources, transforms, cut.channel


def cut_key(utterance: Utterance) -> int:
    """64 bits that follow from a cut's audio alone. A new text, row or index leaves them."""
    return span_key(audio_identity(utterance), utterance.cut)


def span_key(identity: tuple[object, ...], cut: Cut) -> int:
    """As `cut_key`, for a cut whose `audio_identity` is at hand."""
    return digest((identity, cut.start, cut.duration))


def digest(value: object) -> int:
    return text_hash(ascii(value))


def write_shard(path: Path, cuts: Iterable[tuple[Utterance, int, np.ndarray]]) -> None:
    """Write the shard `path` of utterances with their keys and codes. It counts once whole."""
    table, files = Table([], [], 0, []), set[Path]()
    with atomic_writer(path.with_suffix(CODES)) as file:
        for utterance, key, codes in cuts:
            table.keys.append(key)
            table.frames.append(len(codes))
            table.size += file.write(codes.tobytes())
            files.update(utterance.files())
    if not table.keys:
        path.with_suffix(CODES).unlink()
        return
    table.stamps = sorted(map(stamp, files))
    with atomic_writer(path.with_suffix(TABLE)) as file:
        file.write(msgspec.msgpack.encode(table))


def read_table(path: Path) -> Table | None:
    """The table of the shard `path`, unless the shard is missing or damaged."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        table = msgspec.msgpack.decode(path.with_suffix(TABLE).read_bytes(), type=Table)
        if path.with_suffix(CODES).stat().st_size == table.size:
            return table
    return None
