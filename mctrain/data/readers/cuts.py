"""From lhotse's items to examples: one cut for each supervision, with no markup in its text."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Annotated

import msgspec
from lhotse.cut import Cut
from lhotse.cut.set import deserialize_cut

from mctrain.data.readers.entry import Entry, segment_entry
from mctrain.data.readers.gigaspeech import FILLERS, PUNCTUATION_TAGS, strip_markup

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
_SAME_SPAN_SECONDS = 0.025


# These hold just enough to tell whether a line can be copied as it is. Most can, and parsing them
# so is many times quicker than making lhotse's objects.
class _Custom(msgspec.Struct):
    origin: object = None


class _Supervision(msgspec.Struct):
    id: str
    recording_id: str
    start: float
    duration: _Seconds
    channel: int | list[int] = 0
    text: str | None = None
    custom: _Custom | None = None


class _Cut(msgspec.Struct):
    id: str
    type: str
    start: _Seconds = 0
    duration: _Seconds = 0
    channel: int | list[int] = 0
    supervisions: list[_Supervision] = []
    recording: msgspec.Raw = msgspec.Raw()
    features: msgspec.Raw = msgspec.Raw()
    custom: _Custom | None = None


_decode_cut = msgspec.json.Decoder(_Cut).decode


def cut_entries(line: bytes, origin: str | None) -> Iterator[Entry]:
    """The examples in one line of a cuts manifest. Raises ValueError if it is not a cut."""
    cut = _decode_cut(line)
    if origin and origin != _origin(cut) and origin not in map(_origin, cut.supervisions):
        return
    if _is_one_example(cut):
        text = cut.supervisions[0].text or ""
        yield Entry(line, cut.id, text, cut.duration, bool(cut.features))
        return
    try:
        examples = list(split_cut(parse_cut(line)))
    except (AssertionError, AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"lhotse cannot use cut {cut.id}: {error!r}") from error
    for example in examples:
        encoded, text = msgspec.json.encode(example.to_dict()), example.supervisions[0].text or ""
        unscored = _unscored(line.decode())
        yield Entry(encoded, example.id, text, example.duration, example.has_features, unscored)


def supervision_entries(
    line: bytes, recordings: Mapping[str, bytes], origin: str | None
) -> Iterator[Entry]:
    """The example, if there is one, in a line of a supervisions manifest."""
    supervision = msgspec.json.decode(line, type=_Supervision)
    if supervision.recording_id not in recordings:
        raise ValueError(f"the recordings have no {supervision.recording_id}")
    text = strip_markup(supervision.text or "")
    if text is not None and (not origin or origin == _origin(supervision)):
        recording = msgspec.json.decode(recordings[supervision.recording_id])
        entry = segment_entry(recording, msgspec.json.decode(line) | {"text": text})
        yield entry._replace(unscored_words=_unscored(supervision.text or ""))


def parse_cut(line: bytes) -> Cut:
    return deserialize_cut(msgspec.json.decode(line))


def split_cut(cut: Cut) -> Iterator[Cut]:
    """A cut for each supervision. One that a single supervision fills keeps its id."""
    whole = len(cut.supervisions) == 1 and _fills(cut.supervisions[0], cut)
    for piece in [cut] if whole else cut.trim_to_supervisions(keep_overlapping=False):
        if (text := strip_markup(piece.supervisions[0].text or "")) is not None:
            yield piece.map_supervisions(lambda s, text=text: dataclasses.replace(s, text=text))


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


def _origin(item: _Cut | _Supervision) -> object:
    return item.custom and item.custom.origin


def _unscored(text: str) -> frozenset[str]:
    """lhotse leaves GigaSpeech's tags in its manifests, which is how we know that corpus."""
    return FILLERS if PUNCTUATION_TAGS.search(text) else frozenset()
