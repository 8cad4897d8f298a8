"""lhotse Shar: shards of `cuts.N.jsonl.gz`, each with `recording.N.tar` or `features.N.tar`.

An entry notes where in its tar its data lies, so the planner can read Shar out of order too.
"""

import tarfile
from collections.abc import Iterator
from pathlib import Path

import msgspec
from lhotse import CutSet
from lhotse.cut import Cut
from lhotse.shar.utils import fill_shar_placeholder

from mctrain.data.readers.cuts import cut_entries
from mctrain.data.readers.entry import Dropped, Entry
from mctrain.data.readers.manifest import manifest_lines
from mctrain.data.source import Source
from mctrain.errors import UserError

LAYOUT = "lhotse Shar"
OPTIONS: tuple[str, ...] = ("origin",)
_FIELDS = ("recording", "features")
_PLACES = "shar_places"  # our custom field: {field: [tar, member's name, offset, size]}


def recognizes(path: Path) -> bool:
    return any(path.glob("cuts.*.jsonl*")) and any(path.glob("*.tar"))


def files(source: Source) -> list[Path]:
    return [path for shard in shards(source) for path in shard.values()]


def read(source: Source) -> Iterator[Entry | Dropped]:
    for shard in shards(source):
        members = {field: _members(shard[field]) for field in _FIELDS if field in shard}
        with manifest_lines(shard["cuts"]) as lines:
            for line in lines:
                cut = msgspec.json.decode(line, type=dict)
                key = cut.get("id")
                places = {field: tar[key] for field, tar in members.items() if key in tar}
                if not places:
                    raise ValueError(f"no tar beside it holds cut {key}")
                cut["custom"] = (cut.get("custom") or {}) | {_PLACES: places}
                yield from cut_entries(msgspec.json.encode(cut), source.origin)


def shards(source: Source) -> list[dict[str, Path]]:
    """Each shard's files, by the field of a cut that they hold."""
    files_by_shard = []
    for cuts in sorted(Path(source.path).glob("cuts.*.jsonl*"), key=shard_number):
        number = shard_number(cuts)
        tars = {field: cuts.with_name(f"{field}.{number}.tar") for field in _FIELDS}
        present = {field: tar for field, tar in tars.items() if tar.exists()}
        files_by_shard.append({"cuts": cuts} | present)
    return files_by_shard


def shard_number(file: Path) -> str:
    return file.name.split(".")[1]


def tar_of(cut: Cut) -> Path:
    """One of those that hold an indexed cut's data."""
    return Path(next(iter(cut.custom[_PLACES].values()))[0])


def stream(shard: dict[str, Path]) -> CutSet:
    """A shard's cuts with their data, read from front to back."""
    return CutSet.from_shar(fields={field: [str(path)] for field, path in shard.items()})


def fetch_data(cut: Cut) -> None:
    """If an indexed cut's data lies in a tar, put it in the cut."""
    custom = getattr(cut, "custom", None) or {}
    for field, (tar, name, offset, size) in custom.get(_PLACES, {}).items():
        with Path(tar).open("rb") as file:
            file.seek(offset)
            fill_shar_placeholder(getattr(cut, field), file.read(size), name)


def _members(path: Path) -> dict[str, tuple[str, str, int, int]]:
    try:
        with tarfile.open(path, "r:") as tar:
            data = [m for m in tar if not m.name.endswith((".json", ".nodata", ".nometa"))]
    except tarfile.TarError as error:
        raise UserError(f"{path} is not a whole tar file: {error}") from error
    return {m.name.rpartition(".")[0]: (str(path), m.name, m.offset_data, m.size) for m in data}
