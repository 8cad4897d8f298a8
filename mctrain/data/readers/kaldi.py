"""A Kaldi data folder: `wav.scp` and `text`, and perhaps `segments` and the other `_FILES`."""

import os
import shlex
from collections.abc import Generator, Iterator
from pathlib import Path

from mctrain.data.readers.clips import Clip, Command, Item
from mctrain.data.readers.entry import NO_TRANSCRIPT, Dropped, Fault, text_lines
from mctrain.data.readers.paths import base_folders, located
from mctrain.data.source import Source
from mctrain.errors import UserError

LAYOUT = "a Kaldi data folder"
OPTIONS: tuple[str, ...] = ()
_FILES = ("wav.scp", "text", "segments", "utt2spk", "reco2file_and_channel", "reco2dur")
_MAX_OVERSHOOT_SECONDS = 0.5  # as in Kaldi's extract-segments
_SIDES = {"A": 0, "B": 1, "1": 0, "2": 1}
Table = dict[str, tuple[str, str]]  # for each id, its place and the rest of its line


def recognizes(path: Path) -> bool:
    return (_folder(path) / "wav.scp").is_file()


def files(source: Source) -> list[Path]:
    return [_folder(Path(source.path)) / name for name in _FILES]


def read(source: Source) -> Iterator[Item]:
    return located(_clips(source), _folder(Path(source.path)))


def _clips(source: Source) -> Iterator[Item]:
    folder = _folder(Path(source.path))
    tables = []
    for name in _FILES:
        is_needed = name in _FILES[:2] or (folder / name).exists()
        tables.append((yield from _table(folder / name)) if is_needed else {})
    recordings, texts, segments, speakers, side_lines, duration_lines = tables
    sides, durations = (yield from _sides(side_lines)), (yield from _durations(duration_lines))
    yield from [NO_TRANSCRIPT] * len((segments or recordings).keys() - texts.keys())
    if segments:
        segmented = {fields.split()[0] for _, fields in segments.values() if fields}
        yield from [Dropped("a recording with no segments")] * len(recordings.keys() - segmented)
    for name, (place, text) in texts.items():
        recording, start, end, channel = name, 0.0, None, None
        if segments:
            if name not in segments:
                yield Fault(f"{place}: {name} is not in segments.")
                continue
            place, fields = segments[name]
            try:
                recording, start, end, channel = _segment(*fields.split())
            except (TypeError, ValueError):
                yield Fault(f"{place}: expected `UTTERANCE RECORDING START END [CHANNEL]`.")
                continue
        if recording not in recordings:
            yield Fault(f"{place}: {recording} is not in wav.scp.")
            continue
        audio_place, written = recordings[recording]
        audio: Path | Command = Path(written)
        if written.endswith("|"):
            audio = Command(_in_its_folder(written[:-1], folder), durations.get(recording))
        speaker = speakers[name][1] if name in speakers else None
        file, side = sides.get(recording, (recording, None))
        place = place if segments else audio_place
        clip = Clip(place, name, audio, text, speaker, start, end, channel, file)
        yield clip._replace(side=side, max_overshoot=_MAX_OVERSHOOT_SECONDS)


def _segment(
    recording: str, start: str, end: str, channel: str = "-1"
) -> tuple[str, float, float | None, int | None]:
    """An end or a channel of -1 is left open."""
    number = 0 if channel.upper() == "A" else 1 if channel.upper() == "B" else int(channel)
    last = None if float(end) == -1 else float(end)
    return recording, float(start), last, None if number == -1 else number


def _sides(table: Table) -> Generator[Fault, None, dict[str, tuple[str, int]]]:
    """For each recording, the file that it is from, and its side of that."""
    counts_from_zero = any(fields.split()[1:] == ["0"] for _, fields in table.values())
    numbers, sides = _SIDES | ({"0": 0, "1": 1} if counts_from_zero else {}), {}
    for recording, (place, fields) in table.items():
        try:
            file, side = fields.split()
            sides[recording] = file, numbers[side.upper()]
        except (KeyError, ValueError):
            yield Fault(f"{place}: expected `RECORDING FILE CHANNEL`, with the channel A or B.")
    return sides


def _durations(table: Table) -> Generator[Fault, None, dict[str, float]]:
    durations = {}
    for recording, (place, field) in table.items():
        if field.replace(".", "", 1).isdecimal():
            durations[recording] = float(field)
        else:
            yield Fault(f"{place}: expected `RECORDING SECONDS`.")
    return durations


def _folder(path: Path) -> Path:
    return path.parent if path.name == "wav.scp" else path


def _table(path: Path) -> Generator[Fault, None, Table]:
    table: Table = {}
    for place, line in text_lines(path):
        name, *rest = line.split(maxsplit=1)
        if name in table:
            yield Fault(f"{place}: {name} is listed twice.")
        table[name] = place, "".join(rest)
    if not table:
        raise UserError(f"{path} is empty.")
    return table


def _in_its_folder(command: str, folder: Path) -> str:
    """A command that runs in the folder that holds the files that it names."""
    relative = [word for word in command.split() if "." in word and not word.startswith("/")]
    for base in base_folders(folder) if relative else ():
        if any(os.path.isfile(base / word) for word in relative):
            return f"cd {shlex.quote(str(base))} && {command.strip()}"
    return command.strip()
