"""An an4_fsdd model's WER on AN4 when the same speech is quieter or louder.

python recipes/an4_fsdd/levels.py MODEL [--held-out SHARE]; docs/data.md has the method.
"""

import argparse
from dataclasses import replace

import numpy as np

import mctrain
from mctrain.data.corpus import Corpus
from mctrain.data.source import DataConfig
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.evaluation.scoring import Score
from mctrain.features.augment import amplify_samples
from mctrain.inference.transcription import Transcriber

GAINS = (-30, -20, -10, 0, 10)  # dB


def as_recorded(samples: np.ndarray, decibels: float) -> np.ndarray:
    """The samples after a gain, rounded and clipped as a 16-bit file would hold them."""
    return np.rint(32768 * amplify_samples(samples, decibels)).clip(-32768, 32767) / 32768


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a run folder or a checkpoint")
    parser.add_argument(
        "--held-out",
        type=float,
        metavar="SHARE",
        help="the run's corpora.an4.hold_out, to score those cuts and not the test set",
    )
    arguments = parser.parse_args()
    model = mctrain.load(arguments.model)
    where = model.evaluation_sets["an4"]
    if arguments.held_out:
        sources = [replace(source, part="train") for source in where.sources]
        where = replace(where, sources=sources, hold_out=arguments.held_out)
    corpus = Corpus.for_evaluation("an4", where, DataConfig())
    utterances = corpus.utterances(corpus.rows)
    head, frontend = model.network.head(where.head), model.network.frontend
    transcriber = Transcriber(model.network, Search(head, SearchConfig()), with_times=False)
    print("| Gain, dB | WER, % |\n|--:|--:|")
    for gain in GAINS:
        inputs = ([frontend(as_recorded(u.samples(), gain), u.sample_rate)] for u in utterances)
        pairs = zip(utterances, transcriber.inputs(inputs), strict=True)
        score = sum((Score.of(head.rules(u.text), result.text) for u, result in pairs), Score())
        print(f"| {gain:+} | {score.wer:.1f} |")
    print(f"\n{score.utterances} cuts, {score.words} words")


if __name__ == "__main__":
    main()
