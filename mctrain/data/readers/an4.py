"""CMU's AN4: `etc/an4_PART.fileids`, `etc/an4_PART.transcription` and `wav/`."""

import re
from collections.abc import Iterator
from pathlib import Path

from mctrain.data.readers.entry import Entry, chosen_part, file_entry, find_audio, text_lines
from mctrain.data.source import Source
from mctrain.errors import UserError

LAYOUT = "AN4"
OPTIONS: tuple[str, ...] = ("part",)
_LINE = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>\s*)?\((?P<id>[^()]+)\)", re.IGNORECASE)


def recognizes(path: Path) -> bool:
    return any(path.glob("etc/an4_*.transcription"))


def files(source: Source) -> list[Path]:
    return [*Path(source.path).glob("etc/an4_*"), *Path(source.path).glob("wav/*/*/*")]


def read(source: Source) -> Iterator[Entry]:
    root = Path(source.path)
    listing = root / f"etc/an4_{chosen_part(source, ['train', 'test'])}.fileids"
    stems = {Path(line).name: root / "wav" / line for _, line in text_lines(listing)}
    for place, line in text_lines(listing.with_suffix(".transcription")):
        match = _LINE.fullmatch(line)
        if not match or match["id"] not in stems:
            raise UserError(f"{place}: expected `TEXT (id)`, with an id from {listing.name}.")
        audio = find_audio(stems[match["id"]], place)
        yield file_entry(audio, match["text"].strip(), speaker=audio.parent.name)
