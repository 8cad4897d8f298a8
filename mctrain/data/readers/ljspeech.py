"""LJSpeech: `metadata.csv`, with lines of `ID|TEXT|SPELT-OUT TEXT`, beside `wavs/`."""

from collections.abc import Iterator
from pathlib import Path

from mctrain.data.readers.clips import Clip, Item, find_audio, with_audio
from mctrain.data.readers.entry import Fault, text_lines
from mctrain.data.source import Source

LAYOUT = "LJSpeech"
OPTIONS: tuple[str, ...] = ()


def recognizes(path: Path) -> bool:
    listing = _listing(path)
    if not (listing.is_file() and (listing.parent / "wavs").is_dir()):
        return False
    name, *texts = next(text_lines(listing), ("", ""))[1].split("|")
    return bool(texts) and "." not in name and "text" not in texts  # else it is a table


def files(source: Source) -> set[Path]:
    return with_audio([_listing(Path(source.path))], read(source))


def read(source: Source) -> Iterator[Item]:
    listing = _listing(Path(source.path))
    for place, line in text_lines(listing):
        name, *texts = map(str.strip, line.split("|"))
        if not (name or any(texts)):
            continue
        if not name or not texts or any(texts[2:]):
            yield Fault(f"{place}: expected `ID|TEXT|SPELT-OUT TEXT`.")
        else:
            audio = find_audio(listing.parent / "wavs" / name)
            yield Clip(place, name, audio, "".join(texts[1:]) or texts[0])


def _listing(path: Path) -> Path:
    return path / "metadata.csv" if path.is_dir() else path
