"""What `mctrain transcribe` reads and writes."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mctrain.data.soundfiles import audio_files
from mctrain.decoding.hypothesis import Hypothesis
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.files import DistinctNames, write_text
from mctrain.inference.model import Model
from mctrain.inference.subtitles import subtitles
from mctrain.terminal import say, with_progress


def transcribe_paths(
    model: Model,
    given: list[Path],
    head: str | None,
    form: str,
    out: Path | None,
    search: SearchConfig,
) -> bool:
    """Returns whether all could be read."""
    paths, places = zip(*_files(given), strict=True)
    is_single = list(paths) == given[:1]
    if form in ("srt", "vtt") and not (is_single or out):
        raise UserError(f"{form} is for one file. For several, give --out DIR.")
    names, all_read = defaultdict[Path, DistinctNames](DistinctNames), True
    results = model.transcribe_all(paths, head, times=form != "text", **vars(search))
    if out:
        results = iter(with_progress(results, "Transcribing", len(paths)))
    for path, place, found in zip(paths, places, results, strict=True):
        if isinstance(found, UserError):
            say(f"Error: {path} holds no audio files." if path.is_dir() else f"Error: {found}")
            all_read = False
        elif out:
            name = f"{names[place.parent](place.stem)}.{'txt' if form == 'text' else form}"
            write_text(out / place.parent / name, _written(path, found, form))
        else:
            label = f"{path}\t" if form == "text" and not is_single else ""
            print(label + _written(path, found, form), end="")
    return all_read


def _files(given: list[Path]) -> Iterator[tuple[Path, Path]]:
    """Each file, and its place under `--out`. A folder that has none stands for itself."""
    for path in given:
        if path.is_dir() and (files := audio_files(path)):
            yield from ((file, file.relative_to(path)) for file in files)
        else:
            yield path, Path(path.name or "_")


def _written(path: Path, found: Hypothesis, form: str) -> str:
    if form == "text":
        return found.text + "\n"
    if form != "json":
        return subtitles(found.words, vtt=form == "vtt")
    line: dict[str, Any] = {
        "audio": str(path),
        "text": found.text,
        "words": list(map(vars, found.words)),
    }
    if found.alternatives:
        line["n_best"] = [{"text": h.text, "score": h.score} for h in (found, *found.alternatives)]
    return json.dumps(line, ensure_ascii=False) + "\n"
