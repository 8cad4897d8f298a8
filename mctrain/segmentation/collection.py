"""The recordings that a user names, each with an id and perhaps a text."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from mctrain.data.soundfiles import list_audio
from mctrain.errors import UserError
from mctrain.files import key_name, printable
from mctrain.segmentation.texts import SUFFIXES
from mctrain.terminal import say

_MAX_NAMED = 10


@dataclass(frozen=True)
class Recording:
    id: str
    audio: Path  # absolute
    text: Path | None


def find_recordings(given: Sequence[Path], out: Path) -> list[Recording]:
    """Those in the files and folders `given`, by id. Other files outside `out` are named."""

    @cache
    def texts_in(folder: Path) -> dict[str, list[Path]]:
        texts = defaultdict(list)
        paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES)
        for path in sorted(paths, key=lambda path: SUFFIXES.index(path.suffix.lower())):
            texts[path.stem.casefold()].append(path)
            if "." in path.stem:  # as `talk.en.srt` or `talk.mp3.txt`
                texts[Path(path.stem).stem.casefold()].append(path)
        return texts

    recordings: dict[Path, Recording] = {}
    others: list[Path] = []
    for argument in map(Path.absolute, given):
        if not argument.exists():
            raise UserError(printable(f"{argument} does not exist."))
        if argument.suffix.lower() in SUFFIXES and argument.is_file():
            raise UserError(f"{argument} is a text. Name the audio: its text is found by its stem.")
        paths, passed_over = list_audio(argument) if argument.is_dir() else ([argument], [])
        if not paths:
            raise UserError(printable(f"{argument} holds no audio files."))
        is_ours = out.absolute() != argument and out.absolute().is_relative_to(argument)
        others += (p for p in passed_over if not (is_ours and p.is_relative_to(out.absolute())))
        for path in paths:
            others += (similar := texts_in(path.parent).get(path.stem.casefold(), []))
            text = next((text for text in similar if text.stem == path.stem), None)
            name = path.relative_to(argument.parent if path == argument else argument)
            recording = Recording(printable(name.with_suffix("").as_posix()), path, text)
            if recordings.setdefault(path.resolve(), recording) is not recording:
                say(printable(f"{path} is given more than once, and is segmented once"))
    _name_unused(others, {recording.text for recording in recordings.values()})
    stems = Counter(recording.audio.with_suffix("") for recording in recordings.values())
    for stem in [stem for stem, count in stems.items() if count > 1][:_MAX_NAMED]:
        say(printable(f"{stem}.* is several files. If they are copies, its speech is kept twice"))
    counts = Counter(recording.id for recording in recordings.values())
    distinct = (
        replace(r, id=f"{r.id}-{key_name(os.fsencode(path))[:8]}") if counts[r.id] > 1 else r
        for path, r in recordings.items()
    )
    return sorted(distinct, key=lambda recording: recording.id)


def _name_unused(paths: list[Path], used: set[Path | None]) -> None:
    """Texts come first: a misnamed one leaves its recording to be labelled by the model."""
    unused = sorted(set(paths) - used, key=lambda p: (p.suffix.lower() not in SUFFIXES, p))
    for path in unused[:_MAX_NAMED]:
        why = (
            f"a recording's text has exactly its stem, and is the first of {', '.join(SUFFIXES)}"
            if path.suffix.lower() in SUFFIXES
            else "it is hidden, or is not audio"
        )
        say(printable(f"Passed over {path}: {why}"))
    if unused[_MAX_NAMED:]:
        say(f"Passed over {len(unused) - _MAX_NAMED:,} more")
