"""Decodes corpora and scores them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from mctrain.data.batch import BatchLoader
from mctrain.data.corpus import Corpus
from mctrain.data.samplers import EvaluationSampler
from mctrain.files import write_text
from mctrain.inference.scoring import Score
from mctrain.inference.search import search
from mctrain.models.recognizer import Recognizer
from mctrain.terminal import say, with_progress

BATCH_SECONDS = 100


@dataclass(frozen=True)
class Decoded:
    id: str
    reference: str
    hypothesis: str


@dataclass(frozen=True)
class Evaluation:
    """One head on one corpus."""

    head: str
    score: Score
    utterances: Sequence[Decoded]


@torch.inference_mode()
def evaluate(
    model: Recognizer, corpus: Corpus, head_name: str | None, output: str | None = None
) -> Evaluation:
    head = model.eval().head(head_name)
    loader = BatchLoader(model.frontend, {corpus.name: (head.rules, head.tokenizer)})
    for reason, count in corpus.dropped.items():
        say(f"{corpus.name}: {count:,} left out: {reason}")
    decoded: list[Decoded] = []
    for request in with_progress(EvaluationSampler([corpus], BATCH_SECONDS), corpus.name):
        batch = loader[request].to(model.input_mean.device)
        encoded, frame_lengths = model(batch.inputs, batch.input_lengths)
        hypotheses = search(head, encoded, frame_lengths, output)
        decoded += map(Decoded, batch.ids, batch.texts, map(str, hypotheses))
    unscored = corpus.unscored_words
    score = sum((Score.of(d.reference, d.hypothesis, unscored) for d in decoded), Score())
    return Evaluation(head.name, score, sorted(decoded, key=lambda utterance: utterance.id))


def results_json(evaluations: Mapping[str, Evaluation]) -> str:
    corpora = {name: e.score.report() | {"head": e.head} for name, e in evaluations.items()}
    return json.dumps({"corpora": corpora}, indent=2) + "\n"


def write_results(evaluations: Mapping[str, Evaluation], folder: Path) -> None:
    """Write `results.json`, and `hypotheses.jsonl` with a line for each utterance."""
    lines = (
        json.dumps({"corpus": name, **vars(utterance)}, ensure_ascii=False) + "\n"
        for name, evaluation in evaluations.items()
        for utterance in evaluation.utterances
    )
    write_text(folder / "hypotheses.jsonl", "".join(lines))
    write_text(folder / "results.json", results_json(evaluations))
