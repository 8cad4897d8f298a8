"""Finds every fault in a run's data, in one pass."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from torch.utils.data import DataLoader, Dataset

from mctrain.data.corpus import Corpus
from mctrain.data.index import COPY_BITS, BadLines, Index
from mctrain.data.noise import NOISE, Noise
from mctrain.data.readers.cuts import has_usable_features
from mctrain.data.source import source_list
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.terminal import with_progress
from mctrain.training.config import Config
from mctrain.training.setup import Setup, missing_paths
from mctrain.training.trainer import check_arguments

_ROWS_AT_ONCE = 100


@dataclass(frozen=True)
class Finding:
    kind: str
    corpus: str | None
    role: str | None  # train, valid or test
    id: str | None
    message: str
    stops_training: bool = False


@dataclass
class Findings:
    faults: list[Finding] = field(default_factory=list)
    cuts: int = 0
    unknown_rates: dict[str, float] = field(default_factory=dict)

    @property
    def trains(self) -> bool:
        return not any(fault.stops_training for fault in self.faults)

    def refuse(
        self, kind: str, message: object, corpus: str | None = None, role: str | None = None
    ) -> None:
        self.faults.append(Finding(kind, corpus, role, None, str(message), stops_training=True))

    def add(self, kind: str, corpus: Corpus, role: str, rows: np.ndarray, message: str) -> None:
        for name in (utterance.cut.id for utterance in corpus.each(rows)):
            self.faults.append(
                Finding(kind, corpus.name, role, name, f"cut {name} of {corpus.name}: {message}")
            )


def check(config: Config, workers: int) -> Findings:
    findings = Findings()
    for line in missing_paths(config):
        findings.refuse("missing source", line)
    sets = dict(_open_sets(config, findings))
    setup = _check_setup(config, sets, findings)
    frontend = setup.spec.frontend if setup else Frontend()
    prints = {}
    for (name, role), corpus in sets.items():
        findings.cuts += len(corpus.rows)
        prints[name, role] = _check_audio(corpus, role, frontend, workers, findings)
        is_bad = prints[name, role][0] == 0
        if role == "train":
            drawn = next((p.rows for p in setup.pools if p.name == name), None) if setup else None
            _check_budget(corpus, is_bad if drawn is None else is_bad[drawn], config, findings)
        _check_listing(corpus, role, config, findings)
    _check_overlap(sets, prints, findings)
    return findings


def _open_sets(config: Config, findings: Findings) -> Iterator[tuple[tuple[str, str], Corpus]]:
    """A source with bad lines is still opened, for the sake of its other lines."""
    for name, settings in config.corpora.items():
        for role in ("train", "valid", "test"):
            indexes = []
            try:
                for source in filter(lambda s: s.exists, source_list(getattr(settings, role))):
                    try:
                        indexes.append(Index.open(source, config.data))
                    except BadLines as error:
                        for fault in error.faults:
                            findings.refuse("bad line", fault, name, role)
                        indexes += [error.index] if error.index else []
                    except UserError as error:
                        findings.refuse("bad source", error, name, role)
                if indexes:
                    yield (name, role), Corpus.of(name, indexes)
            except UserError as error:
                findings.refuse("bad source", error, name, role)
    try:
        if noise := Noise.open(config.noise, config.data):
            yield (NOISE, "train"), noise.corpus
    except UserError as error:
        findings.refuse("bad source", error, NOISE)


def _check_setup(
    config: Config, sets: dict[tuple[str, str], Corpus], findings: Findings
) -> Setup | None:
    """All that a run does before its first step."""
    corpora = {name: c for (name, role), c in sets.items() if role == "train" and name != NOISE}
    try:
        check_arguments(config.trainer)
        # This may be a machine without the run's devices.
        counts = (config.trainer.get(key) for key in ("devices", "num_nodes"))
        ranks = math.prod(count for count in counts if isinstance(count, int) and count > 0)
        if any(settings.train and name not in corpora for name, settings in config.corpora.items()):
            return None
        setup = Setup.prepare(config, opened=corpora)
        findings.unknown_rates = setup.unknown_rates
        for corpus, pool in zip(setup.corpora, setup.pools, strict=True):
            for reason, rows in pool.left_out(corpus.rows, setup.limits):
                if reason != "empty text":  # which is checked in every set
                    findings.add(reason, corpus, "train", rows, f"{reason}, so it is left out.")
        for message in setup.unknown_token_faults():
            findings.refuse("unknown tokens", message)
        setup.planner.plan(0, ranks)
        if findings.trains:
            for name, where in chain(config.validation_sets().items(), config.final_sets().items()):
                Corpus.for_evaluation(name, where, config.data)
    except UserError as error:
        findings.refuse("setup", error)
        return None
    return setup


def _check_listing(corpus: Corpus, role: str, config: Config, findings: Findings) -> None:
    if corpus.name == NOISE:
        return
    rules = config.head_configs()[config.head_of(corpus.name)].text
    empty = np.array([not rules(text) for text in corpus.texts()])
    findings.add("empty text", corpus, role, corpus.rows[empty], "its text has no words.")
    _, first, copies = np.unique(corpus.id_hashes, return_index=True, return_counts=True)
    findings.add(
        "duplicate id",
        corpus,
        role,
        np.sort(first[copies > 1]),
        f"its id is in {role} more than once.",
    )
    for reason, count in corpus.dropped.items():
        findings.faults.append(
            Finding("left out", corpus.name, role, None, f"{count:,} of {corpus.name}: {reason}.")
        )


def _check_audio(
    corpus: Corpus, role: str, frontend: Frontend, workers: int, findings: Findings
) -> np.ndarray:
    """Returns (2, rows) fingerprints: of each cut's content, and of its id with its text."""
    parts = np.array_split(corpus.rows, -(-len(corpus.rows) // _ROWS_AT_ONCE))
    loader = DataLoader(
        _Listener(corpus, frontend),
        None,
        sampler=parts,
        num_workers=workers * (len(parts) > 1),
        collate_fn=list,
    )
    prints, faults = [], 0
    for part in with_progress(loader, f"Reading {corpus.name}, {role}", len(parts)):
        for name, content, label, fault in part:
            prints.append((content, label))
            if fault:
                faults += 1
                findings.faults.append(Finding("bad audio", corpus.name, role, name, fault))
    if role != "train" and faults:
        try:
            corpus.check_files(frontend)
        except UserError as error:
            findings.refuse(
                "missing audio",
                f"a set that is scored must be whole, but {error}",
                corpus.name,
                role,
            )
    return np.array(prints, np.uint64).T


def _check_budget(corpus: Corpus, is_bad: np.ndarray, config: Config, findings: Findings) -> None:
    """`is_bad` is of the cuts that training would draw."""
    if is_bad.sum() > (limit := config.skips.max_share) * len(is_bad):
        share = f"{is_bad.sum():,} of {len(is_bad):,} cuts of {corpus.name}"
        message = f"{share} are bad, which is over skips.max_share={limit}."
        findings.refuse("too much bad audio", message, corpus.name, "train")


@dataclass(frozen=True)
class _Listener(Dataset):
    corpus: Corpus
    frontend: Frontend

    def __getitem__(self, rows: np.ndarray) -> list[tuple[str, int, int, str | None]]:
        found = []
        hashes = self.corpus.id_hashes[rows].tolist()
        for utterance, id_hash in zip(self.corpus.utterances(rows), hashes, strict=True):
            label = _fingerprint(f"{id_hash | COPY_BITS} {utterance.text}".encode())
            try:
                if has_usable_features(utterance.cut, self.frontend):
                    values = utterance.stored_features()
                else:
                    utterance.refuse_silence(values := utterance.samples())
                found.append((utterance.cut.id, _fingerprint(values.tobytes()), label, None))
            except UserError as error:
                found.append((utterance.cut.id, 0, label, str(error)))  # type: ignore[arg-type]
        return found  # type: ignore[return-value]


def _fingerprint(content: bytes) -> int:
    return int.from_bytes(hashlib.sha1(content, usedforsecurity=False).digest()[:8])


def _check_overlap(
    sets: dict[tuple[str, str], Corpus],
    prints: dict[tuple[str, str], np.ndarray],
    findings: Findings,
) -> None:
    """The same samples in any corpus, or the same id and text in one."""
    scored = defaultdict(list)
    for name, role in sets:
        scored[role == "train"].append((name, role))
    for trained in scored[True]:
        for name, role in scored[False]:
            (content, label), (other_content, other_label) = prints[trained], prints[name, role]
            shared = np.isin(content, other_content) & (content != 0)
            if name == trained[0]:
                shared |= np.isin(label, other_label)
            corpus = sets[trained]
            findings.add(
                "also scored",
                corpus,
                "train",
                corpus.rows[shared],
                f"it is also in {name}'s {role} set.",
            )
