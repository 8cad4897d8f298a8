"""CMU's AN4: `etc/an4_PART.fileids`, `etc/an4_PART.transcription` and `wav/`."""

import re
from collections.abc import Iterator
from pathlib import Path

from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.entry import NO_TRANSCRIPT, Fault, chosen_part, text_lines
from mctrain.data.readers.paths import find_audio
from mctrain.data.source import Source

LAYOUT = "AN4"
OPTIONS: tuple[str, ...] = ("part",)
_LINE = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>\s*)?\((?P<id>[^()]+)\)", re.IGNORECASE)


def recognizes(path: Path) -> bool:
    return any(path.glob("etc/an4_*.transcription"))


def files(source: Source) -> list[Path]:
    return [*Path(source.path).glob("etc/an4_*"), *Path(source.path).glob("wav/*/*/*")]


def read(source: Source) -> Iterator[Item]:
    root = Path(source.path)
    listing = root / f"etc/an4_{chosen_part(source, ['train', 'test'])}.fileids"
    stems = {Path(line).name: root / "wav" / line for _, line in text_lines(listing)}
    untranscribed = set(stems)
    for place, line in text_lines(listing.with_suffix(".transcription")):
        match = _LINE.fullmatch(line)
        if not match or match["id"] not in stems:
            yield Fault(f"{place}: expected `TEXT (id)`, with an id from {listing.name}.")
            continue
        untranscribed.discard(match["id"])
        audio = find_audio(stems[match["id"]])
        yield Clip(place, audio.stem, audio, match["text"].strip(), audio.parent.name)
    yield from [NO_TRANSCRIPT] * len(untranscribed)
