"""lhotse Shar: shards of `cuts.N.jsonl.gz`, each with `recording.N.tar` or `features.N.tar`.

An entry notes where in its tar its data lies, so the planner can read Shar out of order too.
"""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from lhotse.cut import Cut
from lhotse.shar.utils import fill_shar_placeholder

from mctrain.data.readers.clips import Item
from mctrain.data.readers.cuts import cut_entries
from mctrain.data.readers.entry import NEW_SHARD
from mctrain.data.readers.manifest import manifest_lines
from mctrain.data.readers.tars import members
from mctrain.data.source import Source

LAYOUT = "lhotse Shar"
OPTIONS: tuple[str, ...] = ("origin",)
_FIELDS = ("recording", "features")
_PLACES = "shar_places"  # our custom field: {field: [tar, member's name, offset, size]}


def recognizes(path: Path) -> bool:
    return bool(_cuts_files(path)) and any(path.glob("*.tar"))


def files(source: Source) -> list[Path]:
    return [path for shard in shards(source) for path in shard.values()]


def read(source: Source) -> Iterator[Item]:
    for shard in shards(source):
        yield NEW_SHARD
        tars = {field: _members(shard[field]) for field in _FIELDS if field in shard}
        with manifest_lines(shard["cuts"]) as lines:
            for line in lines:
                cut = msgspec.json.decode(line, type=dict)
                key = cut.get("id")
                places = {field: tar[key] for field, tar in tars.items() if key in tar}
                if not places:
                    raise ValueError(f"no tar beside it holds cut {key}")
                cut["custom"] = (cut.get("custom") or {}) | {_PLACES: places}
                yield from cut_entries(msgspec.json.encode(cut), source.origin)


def shards(source: Source) -> list[dict[str, Path]]:
    """Each shard's files, by the field of a cut that they hold."""
    files_by_shard = []
    for cuts in _cuts_files(Path(source.path)):
        number = _shard_number(cuts)
        tars = {field: cuts.with_name(f"{field}.{number}.tar") for field in _FIELDS}
        present = {field: tar for field, tar in tars.items() if tar.exists()}
        files_by_shard.append({"cuts": cuts} | present)
    return files_by_shard


def tars_of(cut: Cut, field: str) -> list[str]:
    """The tar that holds this field of an indexed cut, if one does."""
    places = (getattr(cut, "custom", None) or {}).get(_PLACES, {})
    return [places[field][0]] if field in places else []


def _cuts_files(folder: Path) -> list[Path]:
    paths = (path for path in folder.glob("cuts.*.jsonl*") if path.suffix in (".jsonl", ".gz"))
    return sorted(paths, key=_shard_number)


def _shard_number(file: Path) -> str:
    return file.name.split(".")[1]


def fetch_data(cut: Cut) -> None:
    """If an indexed cut's data lies in a tar, put it in the cut."""
    custom = getattr(cut, "custom", None) or {}
    for field, (tar, name, offset, size) in custom.get(_PLACES, {}).items():
        with Path(tar).open("rb") as file:
            file.seek(offset)
            fill_shar_placeholder(getattr(cut, field), file.read(size), name)


def _members(path: Path) -> dict[str, tuple[str, str, int, int]]:
    places = {}
    for name, member in members(path).items():
        if not name.endswith((".json", ".nodata", ".nometa")):
            offset, size = map(int, member.place.split("+"))
            places[name.rpartition(".")[0]] = str(path), name, offset, size
    return places
