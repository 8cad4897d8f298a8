"""What `mctrain transcribe` reads and writes."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mctrain.cli.inputs import input_files, note_repeats
from mctrain.cli.options import load_model
from mctrain.data.soundfiles import AUDIO_SUFFIXES, list_audio
from mctrain.decoding.hypothesis import Hypothesis
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.files import file_name, printable, write_text
from mctrain.inference.subtitles import CueLimits, subtitles
from mctrain.outputs import RECORD, OutputGuard
from mctrain.terminal import say, with_progress

_MAX_STEM_BYTES = 250  # a name may have 255
_TEXT_SUFFIXES = (".txt", ".json", ".srt", ".vtt", ".lab", ".textgrid")
_Listed = list[tuple[Path, Path]]  # each file, and the argument that is it or holds it


@dataclass(frozen=True)
class Destination:
    """How transcripts are written: to a file each under `folder`, or else to standard output."""

    format: str
    folder: Path | None
    parents: bool
    overwrite: bool
    cues: CueLimits


def transcribe_paths(
    model: Path, given: list[Path], head: str | None, search: SearchConfig, to: Destination
) -> bool:
    """Transcribe the files and folders `given`. Returns whether all could be read."""
    listed = list(listed_files(given))
    paths = [path for path, _ in listed]
    is_single = paths == given[:1]
    if to.format in ("srt", "vtt") and not (is_single or to.folder):
        raise UserError(f"{to.format} is for one file. For several, give --out DIR.")
    outputs, guard = {}, None
    if to.folder:
        note_repeats(paths, "is written once for each place that it has under --out")
        outputs = _outputs(listed, to.folder, to)
        paths = list(outputs.values())
        inputs = input_files(model, search, *paths)
        guard = OutputGuard("transcribe", to.folder, inputs, to.overwrite)
        guard.check(outputs)
    times = to.format != "text"
    results = load_model(model).transcribe_all(paths, head, times=times, **vars(search))
    if to.folder:
        results = iter(with_progress(results, "Transcribing", len(paths)))
    all_read, targets = True, iter(outputs)
    with guard or nullcontext():
        for path, result in zip(paths, results, strict=True):
            target = next(targets, None)
            if isinstance(result, UserError):
                cause = f"{path} holds no audio files." if path.is_dir() else result
                say(printable(f"Error: {cause}"))
                all_read = False
            elif target:
                write_text(target, _formatted(path, result, to))
            else:
                label = f"{path}\t" if to.format == "text" and not is_single else ""
                print(printable(label) + _formatted(path, result, to), end="")
    return all_read


def listed_files(given: list[Path]) -> Iterator[tuple[Path, Path]]:
    """A folder that has no audio stands for itself, and so gives an error in its turn."""
    for argument in given:
        listing = list_audio(argument) if argument.is_dir() else None
        yield from ((path, argument) for path in (listing and listing.audio) or [argument])
        texts = Counter[str]()
        for path in listing.passed_over if listing else ():
            if path.suffix.lower() in _TEXT_SUFFIXES:  # there may be one for each recording
                texts[path.suffix] += 1
            elif path.name != RECORD:
                say(printable(f"Passed over {path}: it is hidden, listed already, or not audio"))
        for suffix, count in texts.items():
            say(printable(f"Passed over {count:,} {suffix} file(s) in {argument}"))


def _outputs(listed: _Listed, folder: Path, to: Destination) -> dict[Path, Path]:
    """Each output's input. No name depends on what else is transcribed, or on the order."""

    @cache
    def stems_in(parent: Path) -> Counter[str]:
        neighbours = parent.glob("*")
        return Counter(p.stem.lower() for p in neighbours if p.suffix.lower() in AUDIO_SUFFIXES)

    outputs: dict[Path, Path] = {}
    for path, argument in listed:
        others = stems_in(path.parent)[path.stem.lower()] - (path.suffix.lower() in AUDIO_SUFFIXES)
        stem = path.name if others > 0 else path.stem
        if len(os.fsencode(stem)) > _MAX_STEM_BYTES:
            stem = file_name(stem)
        base = argument.parent if path == argument else argument
        below = _as_typed(path.parent) if to.parents else path.parent.relative_to(base)
        output = folder / below / f"{stem}.{'txt' if to.format == 'text' else to.format}"
        first = outputs.setdefault(output, path)
        if first != path and first.resolve() != path.resolve():
            is_helped = not to.parents and first.parent != path.parent
            remedy = "Give --parents to keep their folders" if is_helped else "Rename one"
            raise UserError(f"{first} and {path} would both be written to {output}. {remedy}.")
    return outputs


def _as_typed(folder: Path) -> Path:
    """One that leads out of the current folder is taken from the root."""
    folder = folder.resolve() if ".." in folder.parts else folder
    return folder.relative_to(folder.anchor)


def _formatted(path: Path, result: Hypothesis, to: Destination) -> str:
    if to.format == "text":
        return result.text + "\n"
    if to.format != "json":
        return subtitles(result.words, to.format == "vtt", to.cues)
    line = {"audio": str(path), **json_fields(result)}
    return printable(json.dumps(line, ensure_ascii=False)) + "\n"


def json_fields(result: Hypothesis) -> dict[str, Any]:
    fields: dict[str, Any] = {"text": result.text, "words": list(map(vars, result.words))}
    if result.alternatives:
        ranked = (result, *result.alternatives)
        fields["n_best"] = [{"text": h.text, "score": h.score} for h in ranked]
    return fields
