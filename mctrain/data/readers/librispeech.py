"""LibriSpeech: `PART/SPEAKER/CHAPTER/`, each with a `.trans.txt` beside its audio.

lhotse's reader only warns of a missing file, which would shrink a test set unnoticed.
"""

from collections.abc import Iterator
from pathlib import Path

from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.entry import NO_TRANSCRIPT, chosen_part, text_lines
from mctrain.data.readers.paths import find_audio
from mctrain.data.soundfiles import AUDIO_SUFFIXES
from mctrain.data.source import Source

LAYOUT = "LibriSpeech"
OPTIONS: tuple[str, ...] = ("part",)
_TRANSCRIPTS = "*/*/[!.]*.trans.txt"


def recognizes(path: Path) -> bool:
    return _is_part(path) or bool(_parts(path))


def files(source: Source) -> Iterator[Path]:
    return _part_folder(source).glob("*/*/*")


def read(source: Source) -> Iterator[Item]:
    untranscribed = {str(p.with_suffix("")) for p in files(source) if _is_audio(p)}
    for transcripts in sorted(_part_folder(source).glob(_TRANSCRIPTS)):
        for place, line in text_lines(transcripts):
            name, *words = line.split()
            audio = find_audio(transcripts.parent / name)
            untranscribed.discard(str(transcripts.parent / name))
            yield Clip(place, name, audio, " ".join(words), transcripts.parent.parent.name)
    yield from [NO_TRANSCRIPT] * len(untranscribed)


def _is_audio(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES and not path.name.startswith(".")


def _part_folder(source: Source) -> Path:
    path = Path(source.path)
    if not _is_part(path):
        return path / chosen_part(source, _parts(path))
    return path.with_name(chosen_part(source, [path.name])) if source.part else path


def _is_part(path: Path) -> bool:
    return any(path.glob(_TRANSCRIPTS))


def _parts(path: Path) -> list[str]:
    return sorted(folder.name for folder in path.glob("*") if _is_part(folder))
