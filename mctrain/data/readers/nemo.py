"""NeMo's JSON Lines: `audio_filepath` and `text`, and perhaps a span, channel and speaker."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from mctrain.data.readers.clips import Clip, Item, with_audio
from mctrain.data.readers.entry import Note
from mctrain.data.readers.manifest import SUFFIXES, manifest_lines, parsed_lines
from mctrain.data.readers.paths import id_from_path, located
from mctrain.data.source import Source

LAYOUT = "a NeMo manifest"
OPTIONS: tuple[str, ...] = ()


class _Line(msgspec.Struct):
    audio_filepath: str
    text: str
    offset: float | None = None
    duration: float | None = None
    channel: Annotated[int, msgspec.Meta(ge=0)] | None = None
    channel_selector: Annotated[int, msgspec.Meta(ge=0)] | Literal["average"] | None = None
    speaker: str | int | None = None
    speaker_id: str | int | None = None


def recognizes(path: Path) -> bool:
    if not (path.is_file() and path.name.lower().endswith(SUFFIXES)):
        return False
    with manifest_lines(path) as lines:
        first = next(lines, b"")
    return b'"audio_filepath"' in first and b'"supervisions"' not in first


def files(source: Source) -> set[Path]:
    return with_audio([Path(source.path)], read(source))


def read(source: Source) -> Iterator[Item]:
    path, unused = Path(source.path), dict[str, None]()

    def clip(text: bytes, place: str) -> list[Item]:
        fields = msgspec.json.decode(text, type=dict)
        line = msgspec.convert(fields, _Line, strict=False)
        unused.update((key, None) for key in fields if key not in _Line.__struct_fields__)
        return [_clip(line, place)]

    yield from located(parsed_lines(path, clip, "NeMo"), path)
    if unused:
        message = f"{path}: these fields are not used: {', '.join(unused)}."
        yield Note("unused fields", message, is_warning=False)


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
