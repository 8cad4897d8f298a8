"""A Kaldi data folder: `wav.scp` and `text`, and perhaps `segments` and `utt2spk`."""

import os
import shlex
from collections.abc import Generator, Iterator
from pathlib import Path

from mctrain.data.readers.clips import Clip, Command, Item, base_folders, located, with_audio
from mctrain.data.readers.entry import Dropped, Fault, text_lines
from mctrain.data.source import Source

LAYOUT = "a Kaldi data folder"
OPTIONS: tuple[str, ...] = ()
_FILES = ("wav.scp", "text", "segments", "utt2spk")
Table = dict[str, tuple[str, str]]  # for each id, its place and the rest of its line


def recognizes(path: Path) -> bool:
    return (_folder(path) / "wav.scp").is_file()


def files(source: Source) -> set[Path]:
    return with_audio((_folder(Path(source.path)) / name for name in _FILES), read(source))


def read(source: Source) -> Iterator[Item]:
    return located(_clips(source), _folder(Path(source.path)))


def _clips(source: Source) -> Iterator[Item]:
    folder = _folder(Path(source.path))
    tables = []
    for name in _FILES:
        is_needed = name in _FILES[:2] or (folder / name).exists()
        tables.append((yield from _table(folder / name)) if is_needed else {})
    recordings, texts, segments, speakers = tables
    yield from [Dropped("no transcript")] * len((segments or recordings).keys() - texts.keys())
    for name, (place, text) in texts.items():
        recording, start, end = name, 0.0, None
        if segments:
            if name not in segments:
                yield Fault(f"{place}: {name} is not in segments.")
                continue
            place, fields = segments[name]
            try:
                recording, first, last = fields.split()
                start, end = float(first), None if float(last) == -1 else float(last)
            except ValueError:
                yield Fault(f"{place}: expected `UTTERANCE RECORDING START END`.")
                continue
        if recording not in recordings:
            yield Fault(f"{place}: {recording} is not in wav.scp.")
            continue
        place, written = recordings[recording]
        audio = _command(written[:-1], folder) if written.endswith("|") else Path(written)
        speaker = speakers[name][1] if name in speakers else None
        yield Clip(place, name, audio, text, speaker, start, end, recording_id=recording)


def _folder(path: Path) -> Path:
    return path.parent if path.name == "wav.scp" else path


def _table(path: Path) -> Generator[Fault, None, Table]:
    table: Table = {}
    for place, line in text_lines(path):
        name, *rest = line.split(maxsplit=1)
        if name in table:
            yield Fault(f"{place}: {name} is listed twice.")
        table[name] = place, "".join(rest)
    return table


def _command(text: str, folder: Path) -> Command:
    """It runs in the folder that holds the files that it names."""
    relative = [word for word in text.split() if "." in word and not word.startswith("/")]
    for base in base_folders(folder) if relative else ():
        if any(os.path.isfile(base / word) for word in relative):
            return Command(f"cd {shlex.quote(str(base))} && {text.strip()}")
    return Command(text.strip())
