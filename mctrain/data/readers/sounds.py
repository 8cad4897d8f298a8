"""Audio that needs no transcript, for noise: a file, a folder, or a manifest of either kind."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from mctrain.data.readers import manifest
from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.entry import Entry, segment_entry
from mctrain.data.soundfiles import AUDIO_SUFFIXES, audio_files
from mctrain.data.source import Source

LAYOUT = "audio without transcripts"
OPTIONS: tuple[str, ...] = ()


def recognizes(path: Path) -> bool:
    if path.is_dir():
        return bool(audio_files(path))
    if not path.name.lower().endswith(manifest.SUFFIXES):
        return path.suffix.lower() in AUDIO_SUFFIXES
    with manifest.manifest_lines(path) as lines:
        return b'"sampling_rate"' in next(lines, b"")


def files(source: Source) -> list[Path]:
    path = Path(source.path)
    return audio_files(path) if path.is_dir() else [path]


def read(source: Source) -> Iterator[Item]:
    for path in files(source):
        if path.suffix.lower() in AUDIO_SUFFIXES:
            yield Clip(str(path), path.stem, path, "")
        else:
            yield from manifest.parsed_lines(path, _whole, "lhotse")


def _whole(line: bytes, place: str) -> list[Entry]:
    item = msgspec.json.decode(line, type=dict)
    try:
        span = {"id": item["id"], "start": item.get("start", 0), "duration": item["duration"]}
        return [
            segment_entry(item.get("recording", item), span | {"channel": item.get("channel", 0)})
        ]
    except KeyError as error:
        raise ValueError(f"it has no {error}") from error
