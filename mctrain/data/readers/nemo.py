"""NeMo's JSON Lines: `audio_filepath` and `text`, and perhaps a span, channel and speaker.

In a tarred set, a line's `shard_id` says which tar holds its file.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.entry import NEW_SHARD, unused_notes
from mctrain.data.readers.manifest import SUFFIXES, manifest_lines, parsed_lines
from mctrain.data.readers.paths import id_from_path, located
from mctrain.data.readers.tars import members
from mctrain.data.source import Source

LAYOUT = "a NeMo manifest"
OPTIONS: tuple[str, ...] = ()
_OPEN_TARS = 256
_SEGMENT_NUMBER = re.compile(r"-sub\d+(?=\.\w+$)")  # which tells lines of one file apart


class _Line(msgspec.Struct):
    audio_filepath: str
    text: str
    offset: float | None = None
    duration: float | None = None
    channel: Annotated[int, msgspec.Meta(ge=0)] | None = None
    channel_selector: Annotated[int, msgspec.Meta(ge=0)] | Literal["average"] | None = None
    speaker: str | int | None = None
    speaker_id: str | int | None = None
    shard_id: int | None = None


def recognizes(path: Path) -> bool:
    path = _listing(path)
    if not (path.is_file() and path.name.lower().endswith(SUFFIXES)):
        return False
    with manifest_lines(path) as lines:
        first = next(lines, b"")
    return b'"audio_filepath"' in first and b'"supervisions"' not in first


def files(source: Source) -> list[Path]:
    path = _listing(Path(source.path))
    return [path, *_tars(path).values()]


def read(source: Source) -> Iterator[Item]:
    path, unused = _listing(Path(source.path)), dict[str, None]()
    tars, members_of, shard = _tars(path), lru_cache(maxsize=_OPEN_TARS)(members), None

    def clip(text: bytes, place: str) -> list[Item]:
        nonlocal shard
        fields = msgspec.json.decode(text, type=dict)
        line = msgspec.convert(fields, _Line, strict=False)
        unused.update((key, None) for key in fields if key not in _Line.__struct_fields__)
        if not tars or line.shard_id is None:
            return [_clip(line, place)]
        if line.shard_id not in tars:
            raise ValueError(f"no tar beside it is of shard {line.shard_id}")
        named, name = members_of(tars[line.shard_id]), line.audio_filepath
        names = name, _SEGMENT_NUMBER.sub("", name), name.replace("/", "_")
        audio = next(filter(None, map(named.get, names)), tars[line.shard_id] / name.lstrip("/"))
        is_first, shard = shard != line.shard_id, line.shard_id
        return [*[NEW_SHARD] * is_first, _clip(line, place)._replace(audio=audio)]

    yield from located(parsed_lines(path, clip, "NeMo"), path)
    yield from unused_notes(path, "fields", unused)


def _listing(path: Path) -> Path:
    return path / "tarred_audio_manifest.json" if path.is_dir() else path


def _tars(listing: Path) -> dict[int, Path]:
    """By their shard's number. They are in its folder, or above `sharded_manifests`."""
    with manifest_lines(listing) as lines:
        if b'"shard_id"' not in next(lines, b""):
            return {}
    for folder in listing.parents[:2]:
        numbered = ((re.search(r"\d+$", path.stem), path) for path in sorted(folder.glob("*.tar")))
        if tars := {int(number[0]): path for number, path in numbered if number}:
            return tars
    return {}


def _clip(line: _Line, place: str) -> Clip:
    start, written = line.offset or 0, line.audio_filepath
    channel = line.channel_selector if isinstance(line.channel_selector, int) else line.channel
    speaker = line.speaker if line.speaker is not None else line.speaker_id
    return Clip(
        place,
        id_from_path(written, start, channel),
        Path(written),
        line.text,
        None if speaker is None else str(speaker),
        start,
        start + line.duration if line.duration else None,
        channel,
        recording_id=id_from_path(written),
        is_whole=line.offset is None,
    )
