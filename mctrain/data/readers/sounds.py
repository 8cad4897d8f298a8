"""Audio that needs no transcript, for noise: a file, a folder, or a manifest of either kind."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from mctrain.data.readers import manifest
from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.cuts import cut_entries
from mctrain.data.readers.entry import segment_entry
from mctrain.data.soundfiles import audio_files
from mctrain.data.soundfiles.folders import is_audio
from mctrain.data.source import Source

LAYOUT = "audio without transcripts"
OPTIONS: tuple[str, ...] = ()


def recognizes(path: Path) -> bool:
    if path.is_dir():
        return bool(audio_files(path))
    if not path.name.lower().endswith(manifest.SUFFIXES):
        return is_audio(path)
    with manifest.manifest_lines(path) as lines:
        return b'"sampling_rate"' in next(lines, b"")


def files(source: Source) -> list[Path]:
    path = Path(source.path)
    return audio_files(path) if path.is_dir() else [path]


def read(source: Source) -> Iterator[Item]:
    for path in files(source):
        if not path.name.lower().endswith(manifest.SUFFIXES):
            yield Clip(str(path), path.stem, path, "")
        else:
            yield from manifest.parsed_lines(path, _whole, "lhotse")


def _whole(line: bytes, place: str) -> Iterable[Item]:
    item = msgspec.json.decode(line, type=dict)
    try:
        span = {"id": item["id"], "start": 0, "duration": item["duration"]}
        if "sources" in item:
            return [segment_entry(item, span)]
        supervision = span | {"recording_id": item["id"], "channel": item["channel"]}
        return cut_entries(msgspec.json.encode(item | {"supervisions": [supervision]}), None)
    except KeyError as error:
        raise ValueError(f"it has no {error}") from error
