"""Words over ten minutes of made-up noise and music, and the WER, with the speech detector and not.

python benchmarks/non_speech.py runs/an4_fsdd /data/an4 --part test --head an4
"""

import argparse
import time

import numpy as np

import mctrain
from mctrain.cli.sources import open_corpus
from mctrain.evaluation.scoring_rules import ScoringRules

RATE, SECONDS = 16000, 30


def noise(rng):
    """White, pink or brown. Half of them swell and fade."""
    spectrum = np.fft.rfft(rng.normal(size=SECONDS * RATE))
    spectrum /= np.arange(len(spectrum)).clip(min=30 * SECONDS) ** rng.choice([0, 0.5, 1])
    swell = np.sin(np.arange(SECONDS * RATE) / RATE * rng.uniform(0.5, 4))
    return np.fft.irfft(spectrum) * (1 + rng.choice([0, 0.7]) * swell)


def music(rng):
    """Random chords of decaying harmonics, some with vibrato or drums."""
    samples, beat = np.zeros((SECONDS + 3) * RATE), round(rng.uniform(0.2, 0.6) * RATE)
    decay, vibrato, drums = rng.uniform(0.5, 6), rng.choice([0, 3e-4]), rng.choice([0, 1.5])
    for first in range(0, SECONDS * RATE, beat):
        t = np.arange(beat * rng.integers(1, 4)) / RATE
        shape = np.exp(-decay * t) * np.minimum(1, np.minimum(t, t[::-1]) / 0.02)
        for note in rng.integers(-24, 11, rng.integers(1, 4)):
            phase = 2 * np.pi * 440 * 2 ** (note / 12) * (t + vibrato * np.sin(10 * np.pi * t))
            tone = sum(np.sin(k * phase) / k**1.3 for k in range(1, 10))
            samples[first : first + len(t)] += shape * tone
        samples[first : first + len(t)] += drums * rng.normal(size=len(t)) * np.exp(-50 * t)
    return samples[: SECONDS * RATE]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source")
    parser.add_argument("--part")
    parser.add_argument("--head")
    options = parser.parse_args()
    model, rng = mctrain.load(options.model), np.random.default_rng(1)
    corpus = open_corpus(options.source, options.part, False)
    rules = ScoringRules.of(corpus, model.network.head(options.head).rules)
    utterances = list(corpus.each(corpus.rows))
    speech, rate = [utterance.samples() for utterance in utterances], utterances[0].sample_rate

    def texts(sounds, rate, detects):
        settings = {"times": False, "sample_rate": rate, "detect_speech": detects}
        return [result.text for result in model.transcribe_all(sounds, options.head, **settings)]

    for kind in (noise, music):
        sounds = [x / x.std() * 10 ** rng.uniform(-2.25, -1) for x in map(kind, [rng] * 10)]
        counts = [len(" ".join(texts(sounds, RATE, on)).split()) for on in (False, True)]
        print(f"{kind.__name__}: {counts[0]} words without the detector, {counts[1]} with it")
    for decibels in (0, -30):
        for detects in (False, True):
            started = time.process_time()
            results = texts([samples * 10 ** (decibels / 20) for samples in speech], rate, detects)
            seconds = time.process_time() - started
            pairs = zip(utterances, results, strict=True)
            errors = sum(rules.score(utterance.text, text).errors for utterance, text in pairs)
            print(f"speech at {decibels} dB, detector {detects}: {errors} errors, {seconds:.2f} s")


if __name__ == "__main__":
    main()
