"""From lhotse's items to examples: one cut for each supervision, with no markup in its text."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated

import msgspec
from lhotse.cut import Cut, MixedCut
from lhotse.cut.set import deserialize_cut
from msgspec.structs import astuple

from mctrain.data.readers.entry import NO_SPEECH, Dropped, Entry, segment_entry
from mctrain.data.readers.gigaspeech import FILLERS, PUNCTUATION_TAGS, strip_markup
from mctrain.data.soundfiles import TOLERANCE_SECONDS
from mctrain.features.frontend import Frontend

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
_SAME_SPAN_SECONDS = 0.025
_FRONTEND = Frontend()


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


class _Source(msgspec.Struct):
    type: str
    channels: list[int]


class Recording(msgspec.Struct):
    id: str
    sources: list[_Source]
    sampling_rate: int
    num_samples: int
    duration: float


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
        stored = cut.features is not None and _FRONTEND.matches(*astuple(cut.features))
        yield Entry(line, cut.id, cut.supervisions[0].text or "", cut.duration, stored, listed)
        return
    unscored = listed | _unscored(line.decode())
    try:
        for piece in split_cut(parse_cut(line)):
            yield piece if isinstance(piece, Dropped) else _entry(piece, unscored)
    except (AssertionError, AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"lhotse cannot use cut {cut.id}: {error!r}") from error


def _entry(cut: Cut, unscored_words: frozenset[str]) -> Entry:
    line, text = msgspec.json.encode(cut.to_dict()), cut.supervisions[0].text or ""
    return Entry(line, cut.id, text, cut.duration, has_usable_features(cut), unscored_words)


def supervision_entries(
    line: bytes, recordings: Mapping[str, bytes], origin: str | None
) -> Iterator[Entry | Dropped]:
    """The example, if there is one, in a line of a supervisions manifest."""
    supervision = msgspec.json.decode(line, type=_Supervision)
    if supervision.recording_id not in recordings:
        raise ValueError(f"the recordings have no {supervision.recording_id}")
    if origin and origin != _origin(supervision):
        return
    if (text := strip_markup(supervision.text or "")) is None:
        yield NO_SPEECH
        return
    recording = msgspec.json.decode(recordings[supervision.recording_id])
    entry = segment_entry(recording, msgspec.json.decode(line) | {"text": text})
    yield entry._replace(unscored_words=_unscored(supervision.text or ""))


def parse_cut(line: bytes) -> Cut:
    return deserialize_cut(msgspec.json.decode(line))


def has_usable_features(cut: Cut, frontend: Frontend = _FRONTEND) -> bool:
    return cut.has_features and frontend.matches(
        cut.features_type, cut.num_features, cut.frame_shift, cut.sampling_rate
    )


def split_cut(cut: Cut) -> Iterator[Cut | Dropped]:
    """A cut for each supervision. One that a single supervision fills keeps its id."""
    inside = [
        s for s in cut.supervisions if max(-s.start, s.end - cut.duration) <= TOLERANCE_SECONDS
    ]
    is_filled = any(_fills(supervision, cut) for supervision in inside)
    if not cut.supervisions:
        yield Dropped("no supervision")
    if not is_filled:  # else they are the neighbours that lhotse's trimming leaves in
        outside = len(cut.supervisions) - len(inside)
        yield from [Dropped("a supervision that runs outside its cut")] * outside
    kept = {supervision.id for supervision in inside}
    cut = cut.filter_supervisions(lambda supervision: supervision.id in kept)
    if is_filled and len(inside) == 1:
        pieces = [cut]
    else:
        if not isinstance(cut, MixedCut):
            cut = cut.map_supervisions(lambda s: s.trim(cut.duration))
        pieces = cut.trim_to_supervisions(keep_overlapping=False)
    for piece in pieces:
        text = strip_markup(piece.supervisions[0].text or "")
        yield NO_SPEECH if text is None else piece.map_supervisions(partial(replace, text=text))


def _is_one_example(cut: _Cut) -> bool:
    return (
        cut.type in ("MonoCut", "MultiCut")
        and bool(cut.recording or cut.features)
        and len(cut.supervisions) == 1
        and _fills(cut.supervisions[0], cut)
        and "<" not in (cut.supervisions[0].text or "")
    )


def _fills(supervision: _Supervision, cut: _Cut | Cut) -> bool:
    return (
        abs(supervision.start) <= _SAME_SPAN_SECONDS
        and abs(supervision.duration - cut.duration) <= _SAME_SPAN_SECONDS
        and supervision.channel == getattr(cut, "channel", supervision.channel)
    )


def _origins(*cuts: _Cut | _Part) -> list[object]:
    return [*map(_origin, cuts), *(_origin(own) for cut in cuts for own in cut.supervisions)]


def _origin(item: _Cut | _Part | _Supervision) -> object:
    return item.custom and item.custom.origin


def _unscored(text: str) -> frozenset[str]:
    """lhotse leaves GigaSpeech's tags in its manifests, which is how we know that corpus."""
    return FILLERS if PUNCTUATION_TAGS.search(text) else frozenset()
