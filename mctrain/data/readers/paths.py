"""Finds the audio files that a listing names."""

# os.path never raises for a name that is too long, or in a folder that may not be read.
import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile
from pathlib import Path

from mctrain.data.readers.clips import AnySuffix, Clip, Item
from mctrain.data.readers.entry import Depends, Note
from mctrain.data.soundfiles import AUDIO_SUFFIXES

_VOTERS = 1000
_RIVALS = 20


def find_audio(stem: Path) -> Path:
    """The file of this name with any suffix of audio, else the missing WAV."""
    suffixes = chain(AUDIO_SUFFIXES, map(str.upper, AUDIO_SUFFIXES))
    names = (f"{stem}{suffix}" for suffix in suffixes)
    name = next(filter(os.path.exists, names), None)
    return Path(name) if name else AnySuffix(f"{stem}.wav")


def base_folders(listing: Path) -> list[Path]:
    """Where its relative paths may start: its own folder, one above it, or the current one."""
    return [*([listing] if listing.is_dir() else []), *listing.parents, Path.cwd()]


def base_note(listing: Path, base: Path) -> Note | None:
    """A warning, unless `base` is the listing's own folder: its files may be namesakes."""
    if base == base_folders(listing)[0]:
        return None
    message = f"the paths in {listing} are taken from {base}, since its own folder lacks the files."
    return Note("base folder", message)


def located(items: Iterable[Item], listing: Path) -> Iterator[Item]:
    """Gives all relative paths one base: the nearest folder that holds most of the first few.

    So a missing file is missing, and is never stood in for by one of its name elsewhere.
    """
    items = iter(items)
    first = list(islice(items, _VOTERS))
    paths = {c.audio for c in first if isinstance(c, Clip) and isinstance(c.audio, Path)}
    base = max(
        base_folders(listing),
        key=lambda folder: sum(os.path.exists(_under(folder, p)) for p in paths),
    )
    if note := base_note(listing, base):
        yield note
    yield from _rivals([path for path in sorted(paths) if not path.is_absolute()], listing, base)
    for item in chain(first, items):
        if isinstance(item, Clip) and isinstance(item.audio, Path):
            item = item._replace(audio=_under(base, item.audio))
        yield item


def _rivals(relative: list[Path], listing: Path, base: Path) -> Iterator[Depends]:
    """The missing files whose arrival would make another folder the base."""
    *folders, _ = base_folders(listing)
    is_found = any(os.path.exists(_under(base, path)) for path in relative)
    if relative and not (is_found and base in folders):
        yield Depends(None)
    for folder in takewhile(lambda f: f != base or not is_found, base_folders(listing)):
        for path in (_under(folder, path) for path in relative[:_RIVALS]):
            yield Depends(path, is_bad=not os.path.exists(path))


def _under(folder: Path, written: Path) -> Path:
    path = folder / os.path.expanduser(written)
    is_from_windows = "\\" in str(written) and not os.path.exists(path)
    return folder / str(written).replace("\\", "/") if is_from_windows else path


def id_from_path(written: str, start: float = 0, channel: int | None = None) -> str:
    """Its folders are kept, since speakers' files often have the same names."""
    stem = os.path.splitext(written.replace("\\", "/"))[0].removeprefix("./").lstrip("/")
    stem += f"-ch{channel}" if channel is not None else ""
    return f"{stem}-{1000 * start:08.0f}" if start else stem
