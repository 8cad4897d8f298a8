"""What the columns of a table mean, by their headings."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from mctrain.errors import UserError

# Without case, spaces or punctuation. Where a table has several, those on an earlier line win.
_HEADINGS = {
    "audio": (
        "audio audiopath audiofile audiofilepath audiofilename wav wavpath wavfile wavfilename",
        "path filepath file filename",
    ),
    "text": ("text transcript transcription sentence", "txt normalizedtext"),
    "id": ("id", "uttid utteranceid", "segmentid", "key"),
    "speaker": ("speaker", "speakerid spkid spk", "clientid"),
    "channel": ("channel chan ch channelid channelindex audiochannel side",),
    "start": ("start begin beg onset from tmin xmin stime", "offset"),
    "end": ("end stop finish to tmax xmax etime",),
    "duration": ("duration dur",),
}
_TIMES = ("start", "end", "duration")
_PER_SECOND = {
    **dict.fromkeys(["", "s", "sec", "secs", "seconds"], 1),
    **dict.fromkeys(["ms", "msec", "msecs", "millis", "milliseconds"], 1000),
}
_TIME_HEADING = re.compile(
    rf"(?:segment|seg|utterance|utt|clip|audio|time|t(?!o|m))??"
    rf"(?P<name>{'|'.join(' '.join(n for key in _TIMES for n in _HEADINGS[key]).split())})"
    rf"(?:time|timestamp)?(?:in)?(?P<unit>{'|'.join(_PER_SECOND)})"
)
# An unused column with such a word may say which part of the file a row is about.
_DOUBTFUL_WORDS = {
    "start": {"start", "begin", "beginning", "onset", "offset", "timestamp", "timestamps", "t0"},
    "end": {"end", "stop", "t1"},
    "channel": {"channel"},
}
_WORD = re.compile(r"(?i:(?:start|begin|end)(?=sample|frame))|[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}


@dataclass(frozen=True)
class Columns:
    headings: list[str]
    places: dict[str, int]  # of the columns in use, by the keys of `_HEADINGS`

    @classmethod
    def of_header(cls, headings: list[str], path: Path) -> Self | None:
        """None if this row is no header. Raises UserError for one that could be misread."""
        matches = column_places(headings)
        if not {"audio", "text"} <= matches.keys():
            return None
        if "start" not in matches:  # a duration then only describes the file
            matches.pop("duration", None)
        for key, places in matches.items():
            if len(places) > 1 and key != "speaker":
                twins = " and ".join(headings[place] for place in places)
                raise UserError(f"{path} has the columns {twins}. Rename all but one.")
        columns = cls(headings, {key: places[0] for key, places in matches.items()})
        columns._refuse_doubts(path)
        return columns

    @cached_property
    def unused(self) -> list[int]:
        return [n for n in range(len(self.headings)) if n not in self.places.values()]

    def cell(self, cells: list[str], key: str) -> str:
        place = self.places.get(key, len(cells))
        return cells[place] if place < len(cells) else ""

    def span(self, cells: list[str]) -> tuple[float, float | None]:
        """A row's start and end in seconds. Raises ValueError, with the cause."""
        start, end = self._seconds(cells, "start"), self._seconds(cells, "end")
        if start is None and end is not None and "start" in self.places:
            raise ValueError(
                f"it has an end, but its {self.headings[self.places['start']]} is empty."
            )
        if end is None and (duration := self._seconds(cells, "duration")):
            end = (start or 0) + duration
        return start or 0, end

    def channel(self, cells: list[str]) -> int | None:
        """A row's channel, counted from 0. Raises ValueError, with the cause."""
        if not (cell := self.cell(cells, "channel")):
            return None
        if number := re.fullmatch(r"(\d{1,4})(?:[.,]0+)?", cell):
            return int(number[1])
        if cell.lower() not in _SIDES:
            raise ValueError(
                f"its {self.headings[self.places['channel']]} is {cell!r}, but must be a number "
                "from 0, A, B, left or right. Rename the column if it is not the audio's channel."
            )
        return _SIDES[cell.lower()]

    @cached_property
    def _per_second(self) -> dict[str, int]:
        keys = (key for key in _TIMES if key in self.places)
        return {key: _parsed(self.headings[self.places[key]])[1] for key in keys}

    def _seconds(self, cells: list[str], key: str) -> float | None:
        if not (cell := self.cell(cells, key)):
            return None
        if ":" in cell and (clock := _CLOCK.fullmatch(cell)):
            return (
                3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
            )
        heading, per_second = self.headings[self.places[key]], self._per_second[key]
        if per_second > 1 and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
            raise ValueError(
                f"the comma in its {heading}, {cell}, may mark thousands or decimals. Write the "
                "number without it."
            )
        try:
            return float(cell.replace(",", ".")) / per_second
        except ValueError:
            unit = "seconds" if per_second == 1 else "milliseconds"
            raise ValueError(
                f"start and end must be in {unit} or as H:MM:SS.s, but its {heading} is {cell!r}."
            ) from None

    def _refuse_doubts(self, path: Path) -> None:
        used = self.places.keys() | ({"end"} if "duration" in self.places else set())
        for heading in (self.headings[place] for place in self.unused):
            words = {word.lower() for word in _WORD.findall(heading)}
            if any(key not in used and words & doubts for key, doubts in _DOUBTFUL_WORDS.items()):
                raise UserError(
                    f"{path} has the column {heading}, which may say what part of the audio a row "
                    "is about. If it does, name such columns start and end (in seconds), start_ms "
                    "and end_ms, or channel. If not, give it a name without such a word."
                )
        if "start" in used and "end" not in used:
            raise UserError(
                f"{path} has a column of starts, and so needs one named end or duration."
            )


def column_places(headings: list[str]) -> dict[str, list[int]]:
    """For each key of `_HEADINGS` that a row has, the columns with the best of its names."""
    names = [_parsed(heading)[0] for heading in headings]
    if "onset" in names:
        names = ["end" if name == "offset" else name for name in names]
    matches: dict[str, list[int]] = {}
    for key, ranks in _HEADINGS.items():
        for rank in ranks:
            if places := [place for place, name in enumerate(names) if name in rank.split()]:
                matches.setdefault(key, places)
    return matches


def _parsed(heading: str) -> tuple[str, int]:
    """Its plain name, and if it is a time, how many of its units make a second."""
    plain = re.sub(r"[\W_]", "", heading.lower())
    time = _TIME_HEADING.fullmatch(plain)
    return (time["name"], _PER_SECOND[time["unit"]]) if time else (plain, 1)
