"""The files of an evaluation: scores, hypotheses, and `trn` files for NIST's sclite."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from mctrain.evaluation.evaluate import Evaluation
from mctrain.files import escaped, file_name, write_lines, write_text
from mctrain.models.checkpoint import model_files
from mctrain.run_files import HYPOTHESES, RESULTS, TRN

_SCLITE_SYNTAX = re.compile(r"[%(){}/@;*\\<>\s]")
_SIDES = "reference", "hypothesis"


def results_json(evaluations: Mapping[str, Evaluation], model: Path) -> str:
    """The text of `results.json`. `model` is the checkpoint or run folder that was scored."""
    corpora = {name: evaluation.report() for name, evaluation in evaluations.items()}
    return json.dumps({"model": file_identity(model), "corpora": corpora}, indent=2) + "\n"


def file_identity(path: Path) -> dict[str, str]:
    """Where a file, or a model's weights, is, and a digest that tells it from a later one."""
    path = model_files(path)[0]
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"path": str(path.resolve()), "sha256": digest}


def result_paths(names: Iterable[str], folder: Path) -> list[Path]:
    """All that `write_results` writes in `folder` for the sets of these `names`."""
    trn = (_trn_path(folder, name, side) for name in names for side in _SIDES)
    return [folder / RESULTS, folder / HYPOTHESES, *trn]


def write_results(
    evaluations: Mapping[str, Evaluation], folder: Path, model: Path | None = None
) -> None:
    """Write the files of `evaluations` in `folder`. By default `model` is that folder's own."""
    write_lines(folder / HYPOTHESES, _hypotheses(evaluations))
    for name, evaluation in evaluations.items():
        for side in _SIDES:
            write_lines(_trn_path(folder, name, side), _trn(evaluation, side))
    write_text(folder / RESULTS, results_json(evaluations, model or folder))


def _hypotheses(evaluations: Mapping[str, Evaluation]) -> Iterator[str]:
    for name, evaluation in evaluations.items():
        for u in evaluation.utterances:
            line = {
                "corpus": name,
                "id": u.id,
                "reference": evaluation.head_rules(u.reference),
                "hypothesis": u.hypothesis,
            }
            counts = {"errors": u.score.errors, "words": u.score.words}
            rare = {key: getattr(u, key) for key in ("alternatives", "fault") if getattr(u, key)}
            yield json.dumps(line | counts | rare, ensure_ascii=False)


def _trn_path(folder: Path, name: str, side: str) -> Path:
    return folder / TRN / f"{file_name(name)}.{side[:3]}.trn"


def _trn(evaluation: Evaluation, side: str) -> Iterator[str]:
    """The number makes each id distinct. sclite takes what is before it for a speaker."""
    for number, utterance in enumerate(evaluation.utterances):
        words = [escaped(w, _SCLITE_SYNTAX) for w in evaluation.scored(getattr(utterance, side))]
        yield " ".join([*words, f"(all-{number}-{escaped(utterance.id, _SCLITE_SYNTAX)[:100]})"])
