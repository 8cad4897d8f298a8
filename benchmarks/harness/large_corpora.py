"""Corpora too large to record: a million links to a few files, and indexes of generated columns."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soundfile
from lhotse.cut import Cut

from mctrain.config.corpora import CorpusConfig
from mctrain.config.schema import Config
from mctrain.data.identity import KEYS
from mctrain.data.index import Index, TokenCounts
from mctrain.data.index_writer import append_columns, read_column
from mctrain.data.readers.clips import describe_recording
from mctrain.data.readers.entry import segment_entry
from mctrain.data.source import source_list

_FILES_IN_A_FOLDER = 1000


def write_listings(folder: Path, cuts: int) -> dict[str, Path]:
    """The same cuts, each with a path of its own, as a CSV, a Kaldi folder and lhotse's cuts."""
    (kaldi := folder / "kaldi").mkdir(parents=True)
    sources = {"CSV": folder / "set.csv", "Kaldi": kaldi, "lhotse cuts": folder / "cuts.jsonl"}
    paths = [sources["CSV"], kaldi / "wav.scp", kaldi / "text", sources["lhotse cuts"]]
    with ExitStack() as stack:
        table, scp, text, manifest = (stack.enter_context(path.open("w")) for path in paths)
        table.write("audio,text\n")
        for n in range(cuts):
            audio, words = folder / f"{n // _FILES_IN_A_FOLDER}/{n}.wav", f"ONE {'ABCDEFG'[n % 7]}"
            if n % _FILES_IN_A_FOLDER == 0:
                audio.parent.mkdir()
                soundfile.write(first := audio, np.random.default_rng(n).normal(0, 0.1, 8000), 8000)
                recording = describe_recording(audio, "")
            else:
                audio.hardlink_to(first)
            recording["sources"][0]["source"] = str(audio)
            span = {"id": f"u{n}", "start": 0, "duration": 1.0, "text": words}
            table.write(f"{audio},{words}\n")
            scp.write(f"u{n} {audio}\n")
            text.write(f"u{n} {words}\n")
            manifest.write(segment_entry(recording | {"id": f"u{n}"}, span).cut.decode() + "\n")
    return sources


def write_columns(folder: Path, seconds: np.ndarray, times: int) -> None:
    """Those of `times` as many cuts as `seconds` has. One in a thousand has no text."""
    folder.mkdir(parents=True)
    rng, zeros = np.random.default_rng(0), np.zeros(len(seconds))
    for _ in range(times):
        seconds = rng.permutation(seconds)
        keys = np.frombuffer(rng.bytes(len(seconds) * KEYS.itemsize), KEYS)
        tokens = 4 * seconds * (rng.random(len(seconds)) > 0.001)
        append_columns(folder, seconds=seconds, keys=keys, tokens=tokens, feature_sets=zeros - 1)
        append_columns(folder, unknowns=zeros, repeats=zeros)


class GeneratedIndex(Index):
    """The columns in `columns`, with the cuts and the texts of a small corpus's index."""

    def __init__(self, columns: Path, small: CorpusConfig, config: Config) -> None:
        self._small = Index.open(source_list(small.train)[0], config.data)
        super().__init__(self._small.source, self._small.folder)
        self._columns = columns
        self.seconds, self.keys, self._feature_sets = (
            read_column(columns, name) for name in ("seconds", "keys", "feature_sets")
        )

    def __len__(self) -> int:
        return len(self.seconds)

    def cuts(self, rows: Iterable[int]) -> Iterator[Cut]:
        return self._small.cuts(row % len(self._small) for row in rows)

    def token_counts(self, *_: object) -> TokenCounts:
        return TokenCounts(*(read_column(self._columns, name) for name in TokenCounts._fields))
