"""Keeps what a report shows of a run's errors, so that it can be made again without the data."""

import base64
import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from PIL import Image

from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.errors import UserError
from mctrain.evaluation.evaluate import Evaluation
from mctrain.evaluation.scoring import paired_words
from mctrain.files import write_text
from mctrain.inference.alignment.aligner import Aligner
from mctrain.inference.alignment.result import Alignment
from mctrain.models.recognizer import Recognizer
from mctrain.reports.pictures import spans_picture
from mctrain.run_files import EXAMPLES

_CONFUSIONS, _WORST = 12, 5  # of each corpus
_MAX_SECONDS, _RATE = 40, 16000


def write_examples(
    model: Recognizer,
    corpora: Sequence[Corpus],
    evaluations: Mapping[str, Evaluation],
    folder: Path,
) -> None:
    examples = {c.name: _examples(model, c, evaluations[c.name]) for c in corpora}
    write_text(folder / EXAMPLES, json.dumps(examples, ensure_ascii=False))


def _examples(model: Recognizer, corpus: Corpus, evaluation: Evaluation) -> dict[str, Any]:
    wrong = sorted(
        (u for u in evaluation.utterances if u.score.errors), key=lambda u: -u.score.errors
    )
    pairs = [
        paired_words(evaluation.scored(u.reference), evaluation.scored(u.hypothesis)) for u in wrong
    ]
    confusions = Counter(pair for utterance in pairs for pair in utterance if pair[0] != pair[1])
    aligner, worst = Aligner.of(model, evaluation.head), []
    for decoded, word_pairs in zip(wrong[:_WORST], pairs, strict=False):
        example = {
            "id": decoded.id,
            "errors": decoded.score.errors,
            "words": decoded.score.words,
            "pairs": word_pairs,
        }
        if not decoded.fault:
            [utterance] = corpus.utterances(np.array([decoded.row]))
            if 0 < utterance.cut.duration <= _MAX_SECONDS:
                example |= _audio(utterance) | _picture(aligner, utterance)
        worst.append(example)
    return {
        "confusions": [[*pair, count] for pair, count in confusions.most_common(_CONFUSIONS)],
        "worst": worst,
    }


def _audio(utterance: Utterance) -> dict[str, Any]:
    try:
        samples = soxr.resample(utterance.samples(), utterance.sample_rate, _RATE)
    except UserError:  # a cut may have only features
        return {}
    soundfile.write(file := io.BytesIO(), samples.clip(-1, 1), _RATE, format="MP3")
    return {"audio": base64.b64encode(file.getvalue()).decode()}


def _picture(aligner: Aligner, utterance: Utterance) -> dict[str, Any]:
    frontend, seconds = aligner.model.frontend, utterance.cut.duration
    try:
        item = aligner.prepare(utterance.text, seconds, utterance.load)
    except UserError:
        return {}
    [alignment] = aligner.align([item])
    if not isinstance(alignment, Alignment):
        return {}
    spans = [(word.start / seconds, word.end / seconds) for word in alignment.words]
    picture = spans_picture(frontend.spectrogram(item.inputs), spans)
    Image.fromarray(picture).save(file := io.BytesIO(), "PNG")
    labels = [[word.word, *span] for word, span in zip(alignment.words, spans, strict=True)]
    return {"picture": base64.b64encode(file.getvalue()).decode(), "spans": labels}
