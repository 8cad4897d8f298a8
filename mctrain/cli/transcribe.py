"""What `mctrain transcribe` reads and writes."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from mctrain.data.soundfiles import audio_files
from mctrain.errors import UserError
from mctrain.files import DistinctNames, write_text
from mctrain.inference.model import Model
from mctrain.inference.search import Hypothesis
from mctrain.inference.subtitles import subtitles


def transcribe_paths(
    model: Model,
    given: list[Path],
    head: str | None,
    form: str,
    out: Path | None,
    settings: dict[str, Any],
) -> bool:
    """Returns whether all could be read."""
    paths, stems = [], []  # each file, and its place under `out`
    for path in given:
        for file in (audio_files(path) if path.is_dir() else []) or [path]:
            paths.append(file)
            stems.append(file.relative_to(path) if file != path else Path(file.name or "_"))
    is_single = paths == given[:1]
    if form in ("srt", "vtt") and not (is_single or out):
        raise UserError(f"{form} is for one file. For several, give --out DIR.")
    names, all_read = defaultdict[Path, DistinctNames](DistinctNames), True
    results = model.transcribe_all(paths, head, form != "text", **settings)
    for path, stem, found in zip(paths, stems, results, strict=True):
        if isinstance(found, UserError):
            print(
                f"Error: {f'{path} holds no audio files.' if path.is_dir() else found}",
                file=sys.stderr,
            )
            all_read = False
        elif out:
            write_text(
                out
                / stem.parent
                / f"{names[stem.parent](stem.stem)}.{'txt' if form == 'text' else form}",
                _written(path, found, form),
            )
        else:
            print(
                "" if is_single or form != "text" else f"{path}\t",
                _written(path, found, form),
                sep="",
                end="",
            )
    return all_read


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
