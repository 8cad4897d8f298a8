"""Measures `mctrain segment` on a corpus that is joined into one recording, with a corrupted text.

    python benchmarks/segmentation.py runs/an4_fsdd /data/an4 --part test --head an4 --work out

The true word times come from aligning each utterance alone, or from TextGrids.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile
import soxr
from praatio import textgrid
from rapidfuzz.distance import Levenshtein

import mctrain
from mctrain.cli.sources import open_corpus
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.inference.transcription import Transcriber
from mctrain.segmentation.cutting import cut_recording
from mctrain.segmentation.recognition import recognize, store, stored
from mctrain.segmentation.settings import CutRules
from mctrain.segmentation.texts import Text, keys_of

RATE, DRAWS = 16000, 20
AUDIBLE_DECIBELS = 35  # under a word's peak
CLIPPED_SECONDS = 0.04  # of a word on each side of a cut's edge: one frame of the true times


def join(options):
    """Writes the recording, and each utterance's words with their times in it."""
    corpus = open_corpus(options.source, options.part, False)
    timer = None if options.textgrids else mctrain.load(options.timer or options.model)
    parts, utterances, start = [], [], 0.0
    for utterance in corpus.each(corpus.rows):
        if start > options.seconds:
            break
        samples = soxr.resample(*utterance.audio(), RATE)
        if timer:
            aligned = timer.align(samples, utterance.text, options.head, sample_rate=RATE)
            words = [(word.start, word.end, word.word) for word in aligned.words]
        else:
            [path] = options.textgrids.rglob(f"{utterance.cut.id}.TextGrid")
            words = textgrid.openTextgrid(path, False).getTier("words").entries
        utterances.append([(start + a, start + b, word) for a, b, word in words])
        parts.append(samples)
        start += len(samples) / RATE
    soundfile.write(options.work / "joined.wav", np.concatenate(parts), RATE)
    (options.work / "truth.json").write_text(json.dumps(utterances))


def audible(word, samples):
    """Its times without the silence at its ends, which an aligner often gives to a word."""
    start, end, text = word
    part, hop = samples[round(start * RATE) : round(end * RATE)], RATE // 100
    if len(part) < hop:
        return word
    energies = (part[: len(part) // hop * hop].reshape(-1, hop) ** 2).mean(axis=1)
    loud = np.flatnonzero(energies >= energies.max() / 10 ** (AUDIBLE_DECIBELS / 10))
    return start + loud[0] / 100, start + (loud[-1] + 1) / 100, text


def corrupted(utterances, rng):
    """A tenth of the lines are missing, a twentieth are extra, and one word in fifty is wrong."""
    vocabulary = [word for words in utterances for *_, word in words]
    lines, is_right = [], []
    for words in utterances:
        if rng.random() < 0.05:
            first = rng.integers(len(vocabulary))
            lines.append(" ".join(vocabulary[first : first + len(words)][::-1]))
        is_missing = rng.random() < 0.1
        line = [rng.choice(vocabulary) if rng.random() < 0.02 else word for *_, word in words]
        right = [not is_missing and a == b[2] for a, b in zip(line, words, strict=True)]
        is_right += [(one, all(right)) for one in right]  # the word, and its whole line
        lines += [] if is_missing else [" ".join(line)]
    return Text.of("\n".join(lines)), np.array(is_right)


def counted(spans, words, is_right):
    starts, ends = (np.array([word[n] for word in words]) for n in (0, 1))
    counts = Counter(right=is_right[:, 0].sum(), whole=is_right[:, 1].sum())
    for cut in (span for span in spans if not span.reason):
        inside = (cut.start <= (starts + ends) / 2) & ((starts + ends) / 2 < cut.end)
        said = [key for n in np.flatnonzero(inside) for key in keys_of(words[n][2])]
        clips = any(
            ((starts + CLIPPED_SECONDS < edge) & (edge < ends - CLIPPED_SECONDS)).any()
            for edge in (cut.start, cut.end)
        )
        errors = Levenshtein.distance(said, Text.of(cut.text).keys)
        kept, kept_whole = is_right[inside].sum(axis=0)
        counts.update(cuts=1, clipped=int(clips), words=len(said), errors=errors)
        counts.update(kept=kept, kept_whole=kept_whole)
    return counts


def show(label, counts):
    errors, kept = counts["errors"] / max(counts["words"], 1), counts["kept"] / counts["right"]
    clipped = f"{counts['clipped']} of {counts['cuts']} cuts clip a word"
    whole = f"{counts['kept_whole'] / counts['whole']:.1%} of those in right lines"
    print(f"{label}: {errors:.2%} errors, {kept:.1%} of right words kept, {whole}, {clipped}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source")
    parser.add_argument("--part")
    parser.add_argument("--head")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--timer", help="The model for the true times. Default: the same.")
    parser.add_argument("--textgrids", type=Path, help="A folder of true times.")
    parser.add_argument("--work", type=Path, required=True, help="What is in it is used again.")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    if not (options.work / "truth.json").exists():
        join(options)
    if not (recognition := stored(options.work / "transcript")):
        network = mctrain.load(options.model).network
        transcriber = Transcriber(network, Search(network.head(options.head), SearchConfig()))
        recognition = recognize(transcriber, options.work / "joined.wav")
        store(recognition, options.work / "transcript")
    utterances = json.loads((options.work / "truth.json").read_text())
    samples, _ = soundfile.read(options.work / "joined.wav")
    words = [audible(word, samples) for utterance in utterances for word in utterance]
    said, labels = (
        Text.of(" ".join(row)).keys
        for row in ([word[2] for word in words], [word.word for word in recognition.words])
    )
    print(f"{len(said)} words, WER {Levenshtein.distance(said, labels) / len(said):.2%}")
    draws = [corrupted(utterances, np.random.default_rng(seed)) for seed in range(DRAWS)]
    for score in (0.5, 0.8, 0.9):
        rules = CutRules(min_score=score)
        each = (counted(cut_recording(recognition, t, rules), words, right) for t, right in draws)
        show(f"--min-score {score}, with a text", sum(each, Counter()))
        spans = cut_recording(recognition, None, rules)
        show(f"--min-score {score}, with none", counted(spans, words, np.ones((len(words), 2))))
    confidences = np.array([w.confidence or 0 for w in recognition.words for _ in keys_of(w.word)])
    is_right = np.zeros(len(labels), bool)
    for _, first, size in Levenshtein.opcodes(said, labels).as_matching_blocks():
        is_right[first : first + size] = True
    for low, high in ((0, 0.5), (0.5, 0.9), (0.9, 1.1)):
        if (chosen := (low <= confidences) & (confidences < high)).any():
            mean, right = confidences[chosen].mean(), is_right[chosen].mean()
            print(f"{chosen.sum()} words of mean confidence {mean:.2f}: {right:.0%} are right")


if __name__ == "__main__":
    main()
