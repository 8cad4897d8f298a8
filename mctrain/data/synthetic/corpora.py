"""The synthetic corpora `synthetic:digits` and `synthetic:commands`, with exact word times."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from mctrain.data.readers.clips import describe_recording
from mctrain.data.readers.entry import chosen_part, segment_entry
from mctrain.data.source import SYNTHETIC, Source
from mctrain.data.synthetic.synthesizer import SAMPLE_RATE, Voice, speak
from mctrain.errors import UserError, suggest
from mctrain.files import cached_folder
from mctrain.terminal import with_progress

_VERSION = 1  # raise it when the synthesiser changes
_PART_SIZES = {"train": 800, "valid": 60, "test": 150}


@dataclass(frozen=True)
class Language:
    lexicon: dict[str, str]
    min_words: int
    max_words: int


_DIGITS = {
    "ZERO": "z iy r ow",
    "ONE": "w ah n",
    "TWO": "t uw",
    "THREE": "th r iy",
    "FOUR": "f ao r",
    "FIVE": "f aa ih v",
    "SIX": "s ih - k s",
    "SEVEN": "s eh v ah n",
    "EIGHT": "ey iy - t",
    "NINE": "n aa ih n",
}
_COMMANDS = {
    "YES": "y eh s",
    "NO": "n ow uw",
    "UP": "ah - p",
    "DOWN": "d aa uw n",
    "LEFT": "l eh f - t",
    "RIGHT": "r aa ih - t",
    "GO": "g ow uw",
    "STOP": "s - t aa - p",
    "OPEN": "ow - p ah n",
    "CLOSE": "k l ow z",
    "PLAY": "p l ey iy",
    "MUSIC": "m y uw z ih - k",
}
LANGUAGES = {"digits": Language(_DIGITS, 2, 7), "commands": Language(_COMMANDS, 1, 3)}


def synthetic_manifest(source: Source, cache: Path) -> Path:
    """The cuts manifest of a `synthetic:NAME` source, which is generated on first use."""
    name = source.path.removeprefix(SYNTHETIC)
    if name not in LANGUAGES:
        raise UserError(f"there is no corpus {source.path}. {suggest(name, LANGUAGES)}")
    if source.origin or source.supervisions:
        raise UserError(f"{source.path} has no `origin` or `supervisions`. Leave them out.")
    part = chosen_part(source, list(_PART_SIZES))
    fill = partial(write_corpus, name, part, _PART_SIZES[part])
    return cached_folder(cache / "synthetic", (_VERSION, name, part), fill) / "cuts.jsonl"


def write_corpus(name: str, part: str, size: int, folder: Path) -> None:
    """Write WAV files and `cuts.jsonl`. Each utterance has a voice of its own."""
    language = LANGUAGES[name]
    rng = np.random.default_rng(list(f"{name} {part}".encode()))
    lines = []
    for number in with_progress(range(size), f"Synthesising {name}, {part}"):
        length = rng.integers(language.min_words, language.max_words + 1)
        words = rng.choice(list(language.lexicon), length).tolist()
        samples, spans = speak([language.lexicon[word] for word in words], Voice.random(rng), rng)
        path = folder / f"{name}-{part}-{number:04}.wav"
        soundfile.write(path, samples, SAMPLE_RATE)
        recording = describe_recording(path, path.stem)
        recording["sources"][0]["source"] = path.name
        times = zip(words, spans, strict=True)
        supervision = {
            "id": path.stem,
            "start": 0,
            "duration": recording["duration"],
            "text": " ".join(words),
            "alignment": {"word": [[w, start, round(end - start, 2)] for w, (start, end) in times]},
        }
        lines.append(segment_entry(recording, supervision).cut + b"\n")
    (folder / "cuts.jsonl").write_bytes(b"".join(lines))
