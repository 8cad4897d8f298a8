"""The Free Spoken Digit Dataset: `recordings/DIGIT_SPEAKER_INDEX.wav`."""

import re
from collections.abc import Iterator
from pathlib import Path

from mctrain.data.readers.clips import Clip, Item
from mctrain.data.readers.entry import Fault, chosen_part
from mctrain.data.soundfiles import AUDIO_SUFFIXES
from mctrain.data.source import Source

LAYOUT = "FSDD"
OPTIONS: tuple[str, ...] = ("part",)
_DIGITS = ("ZERO", "ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT", "NINE")
_TEST_INDEXES = range(5)  # the dataset's own split
_NAME = re.compile(r"(?P<digit>\d)_(?P<speaker>.+)_(?P<index>\d+)")


def recognizes(path: Path) -> bool:
    return any(path.glob("recordings/[0-9]_*_*"))


def files(source: Source) -> list[Path]:
    paths = Path(source.path).glob("recordings/[!.]*")
    return sorted(path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES)


def read(source: Source) -> Iterator[Item]:
    is_test = chosen_part(source, ["train", "test"]) == "test"
    for path in files(source):
        if not (name := _NAME.fullmatch(path.stem)):
            yield Fault(f"{path} is not named DIGIT_SPEAKER_INDEX. Rename it, or move it away.")
        elif (int(name["index"]) in _TEST_INDEXES) == is_test:
            yield Clip(
                str(path.parent), path.stem, path, _DIGITS[int(name["digit"])], name["speaker"]
            )
