"""Reads all of a corpus's audio on several cores, for its faults and its fingerprints."""

import hashlib
from dataclasses import dataclass, field
from itertools import chain, starmap
from pathlib import Path

import numpy as np
from torch.utils.data import DataLoader, Dataset

from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.data.identity import COPY_BITS
from mctrain.data.readers.cuts import has_usable_features
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.terminal import with_progress

_ROWS_AT_ONCE = 100
_MAX_LENGTHS = 10_000
_Row = tuple[int, int, tuple[str, str] | None]  # as the fields of `AudioScan`


@dataclass(frozen=True)
class AudioScan:
    """The fingerprints have an entry for each row in use."""

    content: np.ndarray  # of its samples or features. 0 if they are bad
    label: np.ndarray  # of its id with its text
    faults: list[tuple[str, str]]  # each bad cut's id, and what is wrong with it


def scan_audio(corpus: Corpus, role: str, frontend: Frontend, workers: int) -> AudioScan:
    parts = np.array_split(corpus.rows, -(-len(corpus.rows) // _ROWS_AT_ONCE))
    if len(parts) == 1:
        workers = 0
    loader = DataLoader(
        _Scanner(corpus, frontend), None, sampler=parts, num_workers=workers, collate_fn=list
    )
    rows = chain.from_iterable(with_progress(loader, f"Reading {corpus.name}, {role}", len(parts)))
    prints, faults = np.zeros((len(corpus.rows), 2), np.uint64), []
    for number, (content, label, fault) in enumerate(rows):
        prints[number] = content, label
        if fault:
            faults.append(fault)
    return AudioScan(prints[:, 0], prints[:, 1], faults)


@dataclass(frozen=True)
class _Scanner(Dataset):
    corpus: Corpus
    frontend: Frontend
    lengths: dict[Path, float] = field(default_factory=dict)  # of the files seen lately

    def __getitem__(self, rows: np.ndarray) -> list[_Row]:
        pairs = zip(
            self.corpus.utterances(rows), self.corpus.keys(rows)["id"].tolist(), strict=True
        )
        if len(self.lengths) > _MAX_LENGTHS:
            self.lengths.clear()
        return list(starmap(self._scan, pairs))

    def _scan(self, utterance: Utterance, id_hash: int) -> _Row:
        label = _fingerprint(f"{id_hash | COPY_BITS} {utterance.text}".encode())
        try:
            if has_usable_features(utterance.cut, self.frontend):
                values = utterance.stored_features()
            else:
                utterance.refuse_silence(values := utterance.samples())
                utterance.check_recording(self.lengths)
        except UserError as error:
            return 0, label, (utterance.cut.id, str(error))
        return _fingerprint(values.tobytes()), label, None


def _fingerprint(content: bytes) -> int:
    return int.from_bytes(hashlib.sha1(content, usedforsecurity=False).digest()[:8])
