"""How true an an4_fsdd model's word times are, and how well its score finds bad transcripts.

python recipes/an4_fsdd/word_times.py RUN_DIR; docs/alignment.md has the method.
"""

import sys
from itertools import chain, starmap

import numpy as np
import soxr

import mctrain
from mctrain.data.corpus import Corpus
from mctrain.data.source import DataConfig
from mctrain.inference.alignment.aligner import Aligner, Spoken

RATE, TRIM_DECIBELS = 16000, 30
Clips = list[tuple[np.ndarray, str]]


def align(aligner: Aligner, clips: Clips) -> list:
    def prepare(audio: np.ndarray, text: str) -> Spoken:
        samples = audio.astype(np.float32)
        return aligner.prepare(text, len(audio) / RATE, lambda frontend: frontend(samples, RATE))

    return aligner.align(list(starmap(prepare, clips)))


def spans(alignments: list) -> list[np.ndarray]:
    return [np.array([(word.start, word.end) for word in found.words]) for found in alignments]


def moved(aligner: Aligner, clips: Clips, with_noise: bool) -> str:
    """The room noise is the utterance's own quietest 100 ms, over and over."""
    rng, later, shifts = np.random.default_rng(0), [], []
    for audio, text in clips:
        blocks = audio[: len(audio) // 1600 * 1600].reshape(-1, 1600)
        before = np.resize(blocks[blocks.var(axis=1).argmin()], rng.integers(RATE // 2, 3 * RATE))
        later.append((np.concatenate([before * with_noise, audio]), text))
        shifts.append(len(before) / RATE)
    pairs = zip(spans(align(aligner, clips)), spans(align(aligner, later)), shifts, strict=True)
    kept = [(np.abs(after - before - shift) <= 0.08).all(axis=1) for before, after, shift in pairs]
    return f"{np.concatenate(kept).mean():.1%}, {np.mean([own[0] for own in kept]):.1%}"


def joined(aligner: Aligner, clips: Clips) -> str:
    """Five trimmed digits at a time, with 0.1 to 0.5 s of faint noise around each."""
    rng, strings, truths = np.random.default_rng(0), [], []
    for group in rng.permutation(len(clips)).reshape(-1, 5):
        parts = [rng.normal(0, 1e-4, rng.integers(RATE // 10, RATE // 2)) for _ in range(6)]
        for place, number in enumerate(group):
            audio = clips[number][0]
            power = audio[: len(audio) // 160 * 160].reshape(-1, 160).var(axis=1)
            loud = np.flatnonzero(power > power.max() / 10 ** (TRIM_DECIBELS / 10))
            parts.insert(2 * place + 1, audio[160 * loud[0] : 160 * (loud[-1] + 1)])
        strings.append((np.concatenate(parts), " ".join(clips[number][1] for number in group)))
        truths.append(np.cumsum(list(map(len, parts)))[:-1].reshape(-1, 2) / RATE)
    errors = np.abs(np.concatenate(spans(align(aligner, strings))) - np.concatenate(truths))
    return "{:.0f}, {:.0f}".format(*1000 * np.median(errors, axis=0))


def ranking(aligner: Aligner, clips: Clips) -> str:
    """The mean AUC of ten draws, each of which spoils a tenth of the texts."""
    rng = np.random.default_rng(0)
    vocabulary = sorted(set(chain.from_iterable(text.split() for _, text in clips)))
    clean, areas = np.array([found.score for found in align(aligner, clips)]), []
    for _ in range(10):
        chosen, spoilt = rng.choice(len(clips), len(clips) // 10, replace=False), []
        for audio, text in (clips[number] for number in chosen):
            words = text.split()
            kind = rng.choice(["wrong", "extra", "missing"][: 2 + (len(words) > 1)])
            place = rng.integers(len(words) + (kind == "extra"))
            other = rng.choice([word for word in vocabulary if [word] != words[place : place + 1]])
            words[place : place + (kind != "extra")] = [other] * (kind != "missing")
            spoilt.append((audio, " ".join(words)))
        bad = np.array([getattr(found, "score", -np.inf) for found in align(aligner, spoilt)])
        areas.append(np.mean(np.sign(np.delete(clean, chosen) - bad[:, None]) + 1) / 2)
    return f"{np.mean(areas):.3f}"


def main() -> None:
    model, clips = mctrain.load(sys.argv[1]), {}
    for name, where in model.evaluation_sets.items():
        corpus = Corpus.for_evaluation(name, where, DataConfig())
        clips[name] = [
            (soxr.resample(u.samples(), u.sample_rate, RATE), u.text)
            for u in corpus.each(corpus.rows)
        ]
    print(
        "| Output | After silence | After noise | FSDD joined, ms | AUC |\n|---" + "|--:" * 4 + "|"
    )
    for output in ("timing", "transducer"):
        an4, fsdd = (Aligner.of(model.network, head, output) for head in ("an4", "fsdd"))
        cells = [moved(an4, clips["an4"], with_noise) for with_noise in (False, True)]
        print(
            f"| `{output}` |",
            *(
                f"{cell} |"
                for cell in (*cells, joined(fsdd, clips["fsdd"]), ranking(an4, clips["an4"]))
            ),
        )


if __name__ == "__main__":
    main()
