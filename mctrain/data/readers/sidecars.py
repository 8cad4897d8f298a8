"""A folder of audio files, each with its transcript in a `.txt` or `.lab` of the same name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.entry import NO_AUDIO, NO_TRANSCRIPT, Fault, Note
from mctrain.data.readers.splits import folder_label, of_chosen_split
from mctrain.data.soundfiles.folders import list_audio
from mctrain.data.source import Source
from mctrain.errors import UserError
from mctrain.files import read_text

LAYOUT = "audio with a .txt or .lab beside each file"
OPTIONS: tuple[str, ...] = ("part",)
_SUFFIXES = (".normalized.txt", ".txt", ".lab")  # the first that a file has is read
_OTHER_TEXTS = re.compile(r"readme|licen[sc]e|\.original\.txt$", re.IGNORECASE)
_TIMES = re.compile(r"^\s*\d+(?:\.\d+)?[ \t]+\d+(?:\.\d+)?[ \t]+(?=\S)", re.MULTILINE)


def recognizes(path: Path) -> bool:
    return path.is_dir() and any(_pairs(path)[0].values())


def files(source: Source) -> list[Path]:
    pairs, strays = _chosen(source)
    return [*pairs, *(text for texts in pairs.values() for text in texts), *strays]


def read(source: Source) -> Iterator[Item]:
    pairs, strays = _chosen(source)
    yield from [NO_AUDIO] * len(strays)
    for audio, paths in pairs.items():
        if not paths:
            yield NO_TRANSCRIPT
            continue
        try:
            text, *others = map(_transcript, paths)
        except UserError as error:
            yield Fault(str(error))
            continue
        if set(others) - {text}:
            yield Note("two transcripts", f"{paths[0]} is used, and {paths[1].name} differs.")
        name = audio.relative_to(source.path).with_suffix("")
        yield Clip(str(paths[0]), str(name), audio, text, name.parent.name or None)


def _transcript(path: Path) -> str:
    text = read_text(path)
    if path.suffix.lower() == ".lab" and len(_TIMES.findall(text)) > 1:
        raise UserError(f"{path} holds labels with times, and not a transcript.")
    is_timit = text.startswith("0 ") and any(path.with_suffix(s).exists() for s in (".WRD", ".wrd"))
    return " ".join((_TIMES.sub("", text) if is_timit else text).split())


def _chosen(source: Source) -> tuple[dict[Path, list[Path]], list[Path]]:
    pairs, strays = _pairs(Path(source.path))
    audio = of_chosen_split(source, pairs, folder_label)
    folders = {os.path.dirname(path) for path in audio}  # noqa: PTH120, as pathlib is slow
    return {path: pairs[path] for path in audio}, [p for p in strays if str(p.parent) in folders]


def _pairs(folder: Path) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Each audio file's transcripts, and the transcripts that have no audio."""
    listing, texts = list_audio(folder), {}
    for path in listing.passed_over:
        name = path.name.lower()
        if not name.startswith(".") and (suffix := next(filter(name.endswith, _SUFFIXES), None)):
            texts[str(path)[: -len(suffix)], suffix] = path
    pairs = {}
    for audio in listing.audio:
        stems = str(audio)[: -len(audio.suffix) or None], str(audio)
        keys = ((stem, suffix) for suffix in _SUFFIXES for stem in dict.fromkeys(stems))
        pairs[audio] = [texts[key] for key in keys if key in texts]
    strays = set(texts.values()).difference(*pairs.values())
    return pairs, sorted(path for path in strays if not _OTHER_TEXTS.search(path.name))
