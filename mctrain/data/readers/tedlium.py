"""TED-LIUM: `stm/TALK.stm` beside `sph/TALK.sph`, for each part."""

import re
from collections.abc import Iterator
from pathlib import Path

from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.entry import NO_SPEECH, Fault, chosen_part, text_lines
from mctrain.data.readers.paths import find_audio
from mctrain.data.readers.tags import strip_tags
from mctrain.data.source import Source

LAYOUT = "TED-LIUM"
OPTIONS: tuple[str, ...] = ("part",)
_LINE = re.compile(r"(\S+)\s+(\S+)\s+(\S+)\s+(\d+\.?\d*)\s+(\d+\.?\d*)(?:\s+|$)(.*)")
# The labels, numbers of pronunciations, and the id that ends a line in release 2.
_MARKUP = re.compile(r"^<[^>]*>|\(\d+\)|\(\S+-\S+\)$")
_SPLIT_CONTRACTION = re.compile(r" (?='(?:s|t|d|m|ll|re|ve|clock)\b)", re.IGNORECASE)


def recognizes(path: Path) -> bool:
    return _is_part(path) or bool(_parts(path))


def files(source: Source) -> list[Path]:
    return _transcripts(source)


def read(source: Source) -> Iterator[Item]:
    for transcript in _transcripts(source):
        for place, line in text_lines(transcript):
            if line.startswith(";;"):
                continue
            if not (fields := _LINE.fullmatch(line)):
                yield Fault(f"{place}: expected `TALK CHANNEL SPEAKER START END <LABELS> TEXT`.")
                continue
            talk, channel, speaker, start, end, written = fields.groups()
            text = _SPLIT_CONTRACTION.sub("", " ".join(_MARKUP.sub(" ", written).split()))
            if strip_tags(text).lower() in ("", "ignore_time_segment_in_scoring"):
                yield NO_SPEECH
                continue
            name = f"{talk}-{round(100 * float(start)):07}-{round(100 * float(end)):07}"
            audio = find_audio(transcript.parents[1] / "sph" / talk)
            side = int(channel.upper() in ("2", "B"))
            span = float(start), float(end)
            yield Clip(place, name, audio, text, speaker, *span, recording_id=talk, side=side)


def _transcripts(source: Source) -> list[Path]:
    path = Path(source.path)
    parts = {path.name: path} if _is_part(path) else _parts(path)
    folder = path if _is_part(path) and not source.part else parts[chosen_part(source, list(parts))]
    return sorted(folder.glob("stm/[!.]*.stm"))


def _is_part(path: Path) -> bool:
    return any(path.glob("stm/*.stm"))


def _parts(path: Path) -> dict[str, Path]:
    folders = sorted([*path.glob("*"), *path.glob("legacy/*")])
    return {folder.name: folder for folder in folders if _is_part(folder)}
