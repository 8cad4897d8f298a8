"""Real read speech for benchmarks: Mini LibriSpeech, under $MCTRAIN_DATA."""

import os
import sys
from itertools import cycle
from pathlib import Path

import soundfile

from mctrain.data.corpus import Corpus
from mctrain.data.source import DataConfig, Source

LIBRISPEECH = Path(os.environ.get("MCTRAIN_DATA", "data")) / "LibriSpeech/train-clean-5"


def librispeech() -> Corpus:
    if not LIBRISPEECH.exists():
        sys.exit(f"This benchmark needs {LIBRISPEECH}, from https://www.openslr.org/31.")
    return Corpus.open("libri", [Source(str(LIBRISPEECH.absolute()))], DataConfig())


def as_wav(corpus: Corpus, folder: Path, count: int) -> Path:
    """Writes `count` WAV files, going round the corpus if need be, and returns their table."""
    folder.mkdir(parents=True, exist_ok=True)
    rows, sample = [], list(corpus.each(corpus.sample(count).rows))
    for number, utterance in zip(range(count), cycle(sample), strict=False):
        path = folder / f"{number}.wav"
        if number < len(sample):
            soundfile.write(path, utterance.samples(), utterance.sample_rate)
        else:
            path.hardlink_to(folder / f"{number % len(sample)}.wav")
        rows.append(f"{path.name}\t{utterance.text}\n")
    (folder / "table.tsv").write_text("".join(rows))
    return folder / "table.tsv"
