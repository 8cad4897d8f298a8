"""From lhotse's items to examples: one cut for each supervision."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec
from lhotse.cut import Cut, MixedCut
from lhotse.cut.data import DataCut
from lhotse.cut.set import deserialize_cut
from msgspec.structs import astuple

from mctrain.data.readers.entry import (
    Dropped,
    Entry,
    FeatureSet,
    segment_entry,
    stretch_in,
)
from mctrain.data.readers.gigaspeech import fillers_for
from mctrain.data.soundfiles import TOLERANCE_SECONDS
from mctrain.features.frontend import Frontend

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
_SAME_SPAN_SECONDS = 0.025


# These hold just enough to tell whether a line can be copied as it is. Most can, and parsing them
# so is many times quicker than making lhotse's objects.
class _Custom(msgspec.Struct):
    origin: object = None
    unscored_words: frozenset[str] = frozenset()


class _Supervision(msgspec.Struct):
    id: str
    recording_id: str
    start: float
    duration: _Seconds
    channel: int | list[int] = 0
    text: str | None = None
    custom: _Custom | None = None


class _Features(msgspec.Struct):
    type: str
    num_features: int
    frame_shift: float
    sampling_rate: int
    storage_path: str | None = None


class _Source(msgspec.Struct):
    type: str
    channels: list[int]
    source: Any = None


class Recording(msgspec.Struct):
    id: str
    sources: list[_Source]
    sampling_rate: int
    num_samples: int
    duration: float
    transforms: list[dict[str, Any]] | None = None


class _Cut(msgspec.Struct):
    id: str
    type: str
    start: _Seconds = 0
    duration: _Seconds = 0
    channel: int | list[int] = 0
    supervisions: list[_Supervision] = []
    recording: Recording | None = None
    features: _Features | None = None
    custom: _Custom | None = None
    tracks: list["_Track"] = []


class _Part(msgspec.Struct):
    supervisions: list[_Supervision] = []
    custom: _Custom | None = None


class _Track(msgspec.Struct):
    cut: _Part


_decode_cut = msgspec.json.Decoder(_Cut).decode


def cut_entries(line: bytes, origin: str | None) -> Iterator[Entry | Dropped]:
    """The examples in one line of a cuts manifest. Raises ValueError if it is not a cut."""
    cut = _decode_cut(line)
    if origin and origin not in _origins(cut, *(track.cut for track in cut.tracks)):
        return
    listed = cut.custom.unscored_words if cut.custom else frozenset()
    if _is_one_example(cut):
        [supervision] = cut.supervisions
        features = FeatureSet(*astuple(cut.features)) if cut.features else None
        unscored = listed or fillers_for(supervision.id)
        stretch = stretch_in(msgspec.to_builtins(cut.recording), cut.start, cut.duration)
        yield Entry(line, cut.id, supervision.text or "", cut.duration, features, unscored, stretch)
        return
    try:
        for part in _examples(parse_cut(line)):
            yield part if isinstance(part, Dropped) else _entry(part, listed)
    except (AssertionError, AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"lhotse cannot use cut {cut.id}: {error!r}") from error


def _entry(cut: Cut, unscored_words: frozenset[str]) -> Entry:
    fields, [supervision] = cut.to_dict(), cut.supervisions
    tracks = (track["cut"] for track in fields.get("tracks", ()))
    speech = next((part for part in tracks if part.get("supervisions")), fields)
    stretch = stretch_in(speech.get("recording"), speech.get("start", 0), speech.get("duration", 0))
    line, text = msgspec.json.encode(fields), supervision.text or ""
    unscored = unscored_words or fillers_for(supervision.id)
    return Entry(line, cut.id, text, cut.duration, feature_set(cut), unscored, stretch)


def feature_set(cut: Cut) -> FeatureSet | None:
    """Of a mixed cut, that of its first track."""
    if not cut.has_features:
        return None
    parts = [track.cut for track in cut.tracks] if isinstance(cut, MixedCut) else [cut]
    stored = next((part.features for part in parts if isinstance(part, DataCut)), None)
    return stored and FeatureSet(*(getattr(stored, name) for name in FeatureSet._fields))


def cut_id(line: bytes) -> str:
    return _decode_cut(line).id


def supervision_ids(line: bytes) -> list[str]:
    cut = _decode_cut(line)
    parts: list[_Cut | _Part] = [cut, *(track.cut for track in cut.tracks)]
    return [supervision.id for part in parts for supervision in part.supervisions]


def supervision_entries(
    line: bytes, recordings: Mapping[str, bytes], origin: str | None
) -> Iterator[Entry | Dropped]:
    """The example, if there is one, in a line of a supervisions manifest."""
    supervision = msgspec.json.decode(line, type=_Supervision)
    if supervision.recording_id not in recordings:
        raise ValueError(f"the recordings have no {supervision.recording_id}")
    if origin and origin != _origin(supervision):
        return
    recording = msgspec.json.decode(recordings[supervision.recording_id])
    entry = segment_entry(recording, msgspec.json.decode(line))
    yield entry._replace(unscored_words=fillers_for(supervision.id))


def parse_cut(line: bytes) -> Cut:
    return deserialize_cut(msgspec.json.decode(line))


def has_usable_features(cut: Cut, frontend: Frontend) -> bool:
    return cut.has_features and frontend.matches(
        cut.features_type, cut.num_features, cut.frame_shift, cut.sampling_rate
    )


def _examples(cut: Cut) -> Iterator[Cut | Dropped]:
    """A cut for each supervision. One that a single supervision fills keeps its id."""
    inside = [
        s for s in cut.supervisions if max(-s.start, s.end - cut.duration) <= TOLERANCE_SECONDS
    ]
    is_filled = any(_fills(supervision, cut) for supervision in inside)
    if not cut.supervisions:
        yield Dropped("no supervision")
    kept = {supervision.id for supervision in inside}
    if not is_filled:  # else they are the neighbours that lhotse's trimming leaves in
        for outside in (s for s in cut.supervisions if s.id not in kept):
            yield Dropped("a supervision that runs outside its cut", outside.id, outside.text or "")
    cut = cut.filter_supervisions(lambda supervision: supervision.id in kept)
    if is_filled and len(inside) == 1:
        yield cut
        return
    if not isinstance(cut, MixedCut):
        cut = cut.map_supervisions(lambda s: s.trim(cut.duration))
    yield from cut.trim_to_supervisions(keep_overlapping=False)


def _is_one_example(cut: _Cut) -> bool:
    return (
        cut.type in ("MonoCut", "MultiCut")
        and bool(cut.recording or cut.features)
        and len(cut.supervisions) == 1
        and _fills(cut.supervisions[0], cut)
    )


def _fills(supervision: _Supervision, cut: _Cut | Cut) -> bool:
    return (
        abs(supervision.start) <= _SAME_SPAN_SECONDS
        and abs(supervision.duration - cut.duration) <= _SAME_SPAN_SECONDS
        and supervision.channel == getattr(cut, "channel", supervision.channel)
    )


def _origins(*cuts: _Cut | _Part) -> list[object]:
    return [*map(_origin, cuts), *(_origin(s) for cut in cuts for s in cut.supervisions)]


def _origin(item: _Cut | _Part | _Supervision) -> object:
    return item.custom and item.custom.origin
