"""lhotse manifests: cuts, or recordings with supervisions."""

import codecs
import glob
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import msgspec

from mctrain.data.readers.clips import Item
from mctrain.data.readers.cuts import Recording, cut_entries, supervision_entries
from mctrain.data.readers.entry import Fault, Note
from mctrain.data.source import Source
from mctrain.errors import UserError

LAYOUT = "a lhotse manifest"
OPTIONS: tuple[str, ...] = ("part", "origin", "supervisions")
SUFFIXES = (".jsonl", ".jsonl.gz", ".json", ".json.gz")
_MAX_LINE_BYTES = 2**28


def recognizes(path: Path) -> bool:
    return bool(_in_folder(path)) if path.is_dir() else path.name.lower().endswith(SUFFIXES)


def files(source: Source) -> list[Path]:
    return [file for path in _chosen_files(source)[0] for file in _with_partner(path, source)]


def read(source: Source) -> Iterator[Item]:
    paths, notes = _chosen_files(source)
    yield from notes
    for path in paths:
        yield from _items(_with_partner(path, source), source.origin)


def without_raw_twins(paths: list[Path]) -> tuple[list[Path], list[Note]]:
    """icefall keeps the cuts of `X` a second time as `X_raw`, from before they had features."""
    names = set(paths)
    twins = [p for p in paths if "_raw." in p.name and _finished(p) in names]
    message = f"{len(twins):,} `_raw` manifest(s) are passed over for their twins"
    notes = [Note("raw twins", f"{message}, such as {twin}.", False) for twin in twins[:1]]
    return [path for path in paths if path not in twins], notes


def _finished(path: Path) -> Path:
    return path.with_name(path.name.replace("_raw.", "."))


def _with_partner(path: Path, source: Source) -> list[Path]:
    """[cuts], or [recordings, supervisions]."""
    if source.supervisions:
        return [path, Path(source.supervisions)]
    with manifest_lines(path) as lines:
        first = next((msgspec.json.decode(line, type=dict) for line in lines), {})
    if "sources" in first:
        return [path, _partner(path, "recordings", "supervisions")]
    if "recording_id" in first:
        return [_partner(path, "supervisions", "recordings"), path]
    return [path]


def _items(paths: list[Path], origin: str | None) -> Iterator[Item]:
    *recordings, path = paths
    if not recordings:
        return parsed_lines(path, lambda line, _: cut_entries(line, origin), "lhotse")
    with manifest_lines(recordings[0]) as lines:
        by_id = {msgspec.json.decode(line, type=Recording).id: line for line in lines}
    return parsed_lines(path, lambda line, _: supervision_entries(line, by_id, origin), "lhotse")


def parsed_lines(
    path: Path, parse: Callable[[bytes, str], Iterable[Item]], kind: str
) -> Iterator[Item]:
    """What `parse` makes of each line and its place, or a fault where it raises ValueError."""
    for place, line in _placed_lines(path):
        try:
            yield from parse(line, place)
        except ValueError as error:
            yield Fault(f"{place}: not a valid {kind} manifest: {error}")


@contextmanager
def manifest_lines(path: Path) -> Iterator[Iterator[bytes]]:
    """A manifest's items, each as a line of JSON. A fault met while using one names its line."""
    place = str(path)

    def lines() -> Iterator[bytes]:
        nonlocal place
        for place, line in _placed_lines(path):  # noqa: B007
            yield line

    try:
        yield lines()
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"{place}: not a valid lhotse manifest: {error}") from error


def _placed_lines(path: Path) -> Iterator[tuple[str, bytes]]:
    opened = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
    try:
        with io.BufferedReader(opened, 2**20) as file:
            first = file.readline(_MAX_LINE_BYTES).removeprefix(codecs.BOM_UTF8)
            rest = iter(lambda: file.readline(_MAX_LINE_BYTES), b"")
            lines: Iterator[bytes] = chain([first], rest)
            where = f"{path}, line"
            if first.lstrip().startswith(b"["):
                raws = msgspec.json.decode(b"".join(lines), type=list[msgspec.Raw])
                lines = (msgspec.json.format(raw, indent=-1) for raw in raws)
                where = f"{path}, item"
            for number, line in enumerate(lines, 1):
                if line := line.strip():
                    yield f"{where} {number}", line
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file: {error}") from error
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is not a valid manifest: {error}") from error


def _in_folder(folder: Path) -> list[Path]:
    """Its cuts manifests if it has any, else its recordings manifests."""
    manifests = sorted(path for path in folder.iterdir() if path.name.endswith(SUFFIXES))
    cuts = [path for path in manifests if "cuts" in path.name]
    return cuts or [path for path in manifests if "recordings" in path.name]


def _chosen_files(source: Source) -> tuple[list[Path], list[Note]]:
    """One manifest, or the numbered pieces into which lhotse split one."""
    path = Path(source.path)
    if not path.is_dir():
        if source.part:
            raise UserError(f"{path} is a single manifest, which has no `part`. Leave it out.")
        return [path], []
    manifests = _in_folder(path)
    pieces = path.glob(f"*_{glob.escape(source.part)}_split*/") if source.part else ()
    candidates = [file for folder in sorted(pieces) for file in _in_folder(folder)] or manifests
    matches = [f for f in candidates if not source.part or f"_{source.part}." in _finished(f).name]
    if len({_whole_name(_finished(file)) for file in matches}) != 1:
        names = ", ".join(dict.fromkeys(map(_whole_name, manifests)))
        raise UserError(f"{source} is not one manifest. Give the path of one of: {names}.")
    return without_raw_twins(matches)


def _whole_name(piece: Path) -> str:
    return re.sub(r"\.\d+(?=\.json)", ".*", piece.name)


def _partner(path: Path, kind: str, other_kind: str) -> Path:
    partner = path.with_name(path.name.replace(kind, other_kind))
    if partner == path or not partner.exists():
        raise UserError(
            f"{path} holds {kind}, and its {other_kind} are not beside it. "
            "Give both: {path: RECORDINGS, supervisions: SUPERVISIONS}."
        )
    return partner
