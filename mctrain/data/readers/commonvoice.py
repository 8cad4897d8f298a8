"""Common Voice: `PART.tsv` beside `clips/`, in one language's folder."""

from collections.abc import Iterator
from pathlib import Path

from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.entry import chosen_part
from mctrain.data.readers.table import clips
from mctrain.data.source import Source

LAYOUT = "Common Voice"
OPTIONS: tuple[str, ...] = ("part",)
_PARTS = ("train", "dev", "test", "validated", "invalidated", "other")
_UNUSED_COLUMNS = (
    *("sentence_id", "sentence_domain", "up_votes", "down_votes", "age", "gender", "accent"),
    *("accents", "variant", "locale", "segment"),
)


def recognizes(path: Path) -> bool:
    if path.is_dir():
        return (path / "clips").is_dir() and bool(_parts(path))
    return path.suffix == ".tsv" and (path.parent / "clips").is_dir() and _has_its_header(path)


def files(source: Source) -> list[Path]:
    return [_listing(source)]


def read(source: Source) -> Iterator[Item]:
    listing = _listing(source)
    for item in clips(listing, _UNUSED_COLUMNS):
        if isinstance(item, Clip) and isinstance(item.audio, Path):
            item = item._replace(audio=listing.parent / "clips" / item.audio)
        yield item


def _listing(source: Source) -> Path:
    path = Path(source.path)
    if path.is_dir():
        return path / f"{chosen_part(source, _parts(path))}.tsv"
    return path.with_stem(chosen_part(source, [path.stem])) if source.part else path


def _parts(folder: Path) -> list[str]:
    return [part for part in _PARTS if (folder / f"{part}.tsv").exists()]


def _has_its_header(path: Path) -> bool:
    with path.open("rb") as file:
        return b"client_id" in file.read(1000).lower()
