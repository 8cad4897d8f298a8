"""GigaSpeech: `GigaSpeech.json`, which lists the segments of long recordings."""

import codecs
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.entry import chosen_part
from mctrain.data.source import Source
from mctrain.errors import UserError

LAYOUT = "GigaSpeech"
OPTIONS: tuple[str, ...] = ("part",)
# GigaSpeech's scoring leaves these out of both the reference and the hypothesis.
FILLERS = frozenset("UH UHH UM EH MM HM AH HUH HA ER OOF HEE ACH EEE EW".split())  # noqa: SIM905
_SEGMENT_ID = re.compile(r"(?:AUD|POD|YOU)\d{10}_S\d{7}")
_PARTS = ("XS", "S", "M", "L", "XL", "DEV", "TEST")


class _Segment(msgspec.Struct):
    sid: str
    begin_time: float
    end_time: float
    text_tn: str
    subsets: list[str]
    speaker: str | None = None


class _Audio(msgspec.Struct):
    aid: str
    path: str
    segments: list[_Segment]


class _Listing(msgspec.Struct):
    audios: list[msgspec.Raw]  # parsed one at a time, since the whole is gigabytes


def recognizes(path: Path) -> bool:
    listing = _listing(path)
    return listing.suffix == ".json" and "gigaspeech" in listing.name.lower() and _lists(listing)


def files(source: Source) -> list[Path]:
    return [_listing(Path(source.path))]


def read(source: Source) -> Iterator[Item]:
    subset = f"{{{chosen_part(source, _PARTS)}}}"
    listing = _listing(Path(source.path))
    for audio in _audios(listing):
        place, path = f"{listing}, {audio.aid}", listing.parent / audio.path
        for s in (segment for segment in audio.segments if subset in segment.subsets):
            clip = Clip(place, s.sid, path, s.text_tn, s.speaker, s.begin_time, s.end_time)
            yield clip._replace(recording_id=audio.aid, unscored_words=FILLERS)


def fillers_for(supervision_id: str) -> frozenset[str]:
    """lhotse and icefall keep GigaSpeech's segment ids, which is how their manifests are known."""
    return FILLERS if _SEGMENT_ID.match(supervision_id) else frozenset()


def _listing(path: Path) -> Path:
    return path / "GigaSpeech.json" if path.is_dir() else path


def _lists(path: Path) -> bool:
    """Tells the listing from a lhotse manifest of the same corpus."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"audios"' in file.read(4096)


def _audios(path: Path) -> Iterator[_Audio]:
    with path.open("rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    start = len(codecs.BOM_UTF8) * (content[:3] == codecs.BOM_UTF8)
    place = str(path)
    try:
        for number, raw in enumerate(msgspec.json.decode(content[start:], type=_Listing).audios, 1):
            place = f"{path}, audio {number}"
            yield msgspec.json.decode(raw, type=_Audio)
    except msgspec.DecodeError as error:
        raise UserError(f"{place}: {error}") from error
