"""WebDataset: tar shards in which each audio file has a `.txt` or `.json` of its name beside it."""

import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import msgspec

from mctrain.data.packed_audio import Packed
from mctrain.data.readers.clips import Item
from mctrain.data.readers.entry import NEW_SHARD, NO_AUDIO, NO_TRANSCRIPT, Fault
from mctrain.data.readers.records import Records
from mctrain.data.readers.splits import of_chosen_split, shard_label
from mctrain.data.soundfiles import AUDIO_SUFFIXES
from mctrain.data.source import Source
from mctrain.errors import UserError

LAYOUT = "WebDataset tars"
OPTIONS: tuple[str, ...] = ("part",)
_COMPRESSED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_TEXT_SUFFIXES = (".txt", ".text", ".lab", ".wrd")
_DEPTHS = ("", "*/", "*/*/")


def recognizes(path: Path) -> bool:
    if path.is_dir():
        return bool(shards_in(path, ".tar"))
    return path.name.lower().endswith((".tar", *_COMPRESSED))


def files(source: Source) -> list[Path]:
    return chosen_shards(source, ".tar")


def read(source: Source) -> Iterator[Item]:
    records = Records(Path(source.path))
    for shard in files(source):
        yield from shard_items(shard, records)
    yield from records.notes()


def shards_in(folder: Path, suffix: str) -> list[Path]:
    """Those nearest to `folder`."""
    depths = (list(folder.glob(f"{depth.replace('*', '[!.]*')}[!.]*{suffix}")) for depth in _DEPTHS)
    return next(filter(None, depths), [])


def chosen_shards(source: Source, suffix: str) -> list[Path]:
    if (path := Path(source.path)).is_dir():
        return of_chosen_split(source, shards_in(path, suffix), shard_label)
    if source.part:
        raise UserError(f"{path} is a single shard, which has no `part`. Leave it out.")
    return [path]


def members(path: Path) -> dict[str, Packed]:
    """A tar's files, by name."""
    if path.name.lower().endswith(_COMPRESSED):
        raise UserError(
            f"{path} is compressed as a whole, so no cut can be sought. Make it a .tar."
        )
    try:
        with tarfile.open(path, "r:") as tar:
            places = {m.name: (m.offset_data, m.size) for m in tar if m.isfile()}
            is_whole = tar.offset + tarfile.BLOCKSIZE <= path.stat().st_size  # it ends in zeros
    except tarfile.TarError as error:
        raise UserError(f"{path} is not a whole, uncompressed tar file: {error}") from error
    if not is_whole:
        raise UserError(f"{path} is not a whole tar file: it is cut short.")
    return {
        name.removeprefix("./"): Packed(path, f"{offset}+{size}")
        for name, (offset, size) in places.items()
    }


def shard_items(shard: Path, records: Records) -> Iterator[Item]:
    yield NEW_SHARD
    named = {PurePosixPath(n): m for n, m in members(shard).items() if "/." not in f"/{n}"}
    audio = [name for name in named if name.suffix.lower() in AUDIO_SUFFIXES]
    texts, fields = (
        _by_key(name for name in named if name.suffix.lower() in suffixes)
        for suffixes in (_TEXT_SUFFIXES, (".json",))
    )
    audio_by_key, unused = _by_key(iter(audio)), set(texts.values())
    for name in audio:
        keys = [str(name), str(name.with_suffix(""))]
        keys += [key for key in [_webdataset_key(name)] if audio_by_key.get(key) == name]
        text, extra = (next(filter(None, map(by.get, keys)), None) for by in (texts, fields))
        place = f"{shard}, {name}"
        try:
            record = msgspec.json.decode(_text(named[extra]), type=dict) if extra else {}
            if text:
                unused.discard(text)
                record = records.with_text(record, " ".join(_text(named[text]).split()))
        except ValueError as error:
            yield Fault(f"{place}: its text or its .json cannot be read: {error}.")
            continue
        has_text = records.has_text(record)
        yield records.clip(place, record, keys[1], named[name]) if has_text else NO_TRANSCRIPT
    yield from [NO_AUDIO] * len(unused)


def _by_key(names: Iterator[PurePosixPath]) -> dict[str, PurePosixPath]:
    """By the name less its suffix, and less all its suffixes where that is as clear."""
    exact = {str(name.with_suffix("")): name for name in names}
    short: dict[str, PurePosixPath | None] = {}
    for name in exact.values():
        key = _webdataset_key(name)
        short[key] = None if key in short or not name.stem.rpartition(".")[2].isalpha() else name
    return {key: name for key, name in short.items() if name} | exact


def _webdataset_key(name: PurePosixPath) -> str:
    return str(name.parent / name.name.partition(".")[0])


def _text(member: Packed) -> str:
    return member.read().decode("utf-8-sig")
