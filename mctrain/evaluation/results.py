"""The files of an evaluation: scores, hypotheses, and `trn` files for NIST's sclite."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from mctrain.evaluation.evaluate import Evaluation
from mctrain.files import DistinctNames, escaped, write_lines, write_text
from mctrain.run_files import HYPOTHESES, RESULTS

_SCLITE_SYNTAX = re.compile(r"[%(){}/@;*\\<>\s]")


def results_json(evaluations: Mapping[str, Evaluation]) -> str:
    corpora = {name: evaluation.report() for name, evaluation in evaluations.items()}
    return json.dumps({"corpora": corpora}, indent=2) + "\n"


def write_results(evaluations: Mapping[str, Evaluation], folder: Path) -> None:
    write_lines(folder / HYPOTHESES, _hypotheses(evaluations))
    names = DistinctNames()
    for name, evaluation in evaluations.items():
        stem = names(name)
        for side in ("reference", "hypothesis"):
            write_lines(folder / "trn" / f"{stem}.{side[:3]}.trn", _trn(evaluation, side))
    write_text(folder / RESULTS, results_json(evaluations))


def _hypotheses(evaluations: Mapping[str, Evaluation]) -> Iterator[str]:
    for name, evaluation in evaluations.items():
        for u in evaluation.utterances:
            line = {
                "corpus": name,
                "id": u.id,
                "reference": u.reference,
                "hypothesis": u.hypothesis,
            }
            counts = {"errors": u.score.errors, "words": u.score.words}
            rare = {key: getattr(u, key) for key in ("alternatives", "fault") if getattr(u, key)}
            yield json.dumps(line | counts | rare, ensure_ascii=False)


def _trn(evaluation: Evaluation, side: str) -> Iterator[str]:
    """The number makes each id distinct. sclite takes what is before it for a speaker."""
    for number, utterance in enumerate(evaluation.utterances):
        words = [escaped(w, _SCLITE_SYNTAX) for w in evaluation.scored(getattr(utterance, side))]
        yield " ".join([*words, f"(all-{number}-{escaped(utterance.id, _SCLITE_SYNTAX)[:100]})"])
