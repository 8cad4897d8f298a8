"""Goes through all that a run would do with its data, and goes on past each fault."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, product

import numpy as np

from mctrain.config.schema import Config
from mctrain.data.corpus import Corpus
from mctrain.data.held_cuts import locate
from mctrain.data.index import BadLines, Index
from mctrain.data.noise import NOISE, REVERB, Noise, Reverb
from mctrain.data.notes import collected_warnings
from mctrain.data.source import Source, source_list
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.prepare.check.audio_scan import AudioScan, scan_audio
from mctrain.prepare.check.findings import Findings
from mctrain.prepare.check.texts import check_texts
from mctrain.prepare.setup import Setup, missing_paths

_Sets = dict[tuple[str, str], Corpus]  # by name and role


def check(config: Config, workers: int) -> Findings:
    findings = Findings()
    for line in missing_paths(config):
        findings.refuse("missing source", line)
    sets = dict(_open_sets(config, findings))
    setup = _check_setup(config, sets, findings)
    frontend = setup.spec.frontend if setup else Frontend()
    drawn = {pool.name: pool.rows for pool in setup.pools} if setup else {}
    scans = {}
    for (name, role), corpus in sets.items():
        findings.cuts += len(corpus.rows)
        scan = scans[name, role] = scan_audio(corpus, role, frontend, workers)
        for cut, fault in scan.faults:
            findings.warn("bad audio", fault, name, role, cut)
        if role == "train":
            is_bad = scan.content == 0
            _check_budget(name, is_bad[drawn[name]] if name in drawn else is_bad, config, findings)
        elif scan.faults:
            _check_whole(corpus, role, frontend, findings)
        if name not in (NOISE, REVERB):
            _check_listing(corpus, role, findings)
            check_texts(corpus, role, config, setup.spec if setup else None, findings)
    _check_overlap(sets, scans, findings)
    if setup:
        _check_hold_outs(setup, sets, scans, findings)
    return findings


def _open_sets(config: Config, findings: Findings) -> Iterator[tuple[tuple[str, str], Corpus]]:
    for name, settings in config.corpora.items():
        for role in ("train", "valid", "test"):
            sources = [source for source in source_list(getattr(settings, role)) if source.exists]
            with _noting(findings, name, role):
                if indexes := list(_open_sources(sources, name, role, config, findings)):
                    yield (name, role), Corpus.of(name, indexes)
    with _noting(findings, NOISE, "train"):
        if noise := Noise.open(config.noise, config.data):
            yield (NOISE, "train"), noise.corpus
    with _noting(findings, REVERB, "train"):
        if reverb := Reverb.open(config.reverb, config.data):
            yield (REVERB, "train"), reverb.corpus


def _open_sources(
    sources: list[Source], name: str, role: str, config: Config, findings: Findings
) -> Iterator[Index]:
    """A source with bad lines is still opened, for the sake of its other lines."""
    for source in sources:
        try:
            yield Index.open(source, config.data, is_thorough=True)
        except BadLines as error:
            for fault in error.faults:
                findings.refuse("bad line", fault, name, role)
            if error.index:
                yield error.index
        except UserError as error:
            findings.refuse("bad source", error, name, role)


@contextmanager
def _noting(findings: Findings, name: str, role: str) -> Iterator[None]:
    """Lists the readers' warnings, and an error that ends the opening of a set."""
    with collected_warnings() as notes:
        try:
            yield
        except UserError as error:
            findings.refuse("bad source", error, name, role)
    for note in notes:
        findings.warn(note.kind, note.message, name, role)


def _check_setup(config: Config, sets: _Sets, findings: Findings) -> Setup | None:
    """All that a run does before its first step."""
    corpora = {
        name: c
        for (name, role), c in sets.items()
        if role == "train" and name not in (NOISE, REVERB)
    }
    try:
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
                    findings.warn_of_rows(
                        reason, f"{reason}, so it is left out.", corpus, "train", rows
                    )
        for message in setup.unknown_token_faults():
            findings.refuse("unknown tokens", message)
        setup.planner.plan(0, ranks)
        if findings.trains:
            for name, where in chain(config.validation_sets().items(), config.final_sets().items()):
                if not where.hold_out:
                    Corpus.for_evaluation(name, where, config.data)
    except UserError as error:
        findings.refuse("setup", error)
        return None
    return setup


def _check_listing(corpus: Corpus, role: str, findings: Findings) -> None:
    _, first, copies = np.unique(
        corpus.keys(corpus.rows)["id"], return_index=True, return_counts=True
    )
    repeated, message = np.sort(first[copies > 1]), f"its id is in {role} more than once."
    findings.warn_of_rows("duplicate id", message, corpus, role, repeated)
    for reason, count in corpus.dropped.items():
        findings.warn("left out", f"{count:,} of {corpus.name}: {reason}.", corpus.name, role)


def _check_whole(corpus: Corpus, role: str, frontend: Frontend, findings: Findings) -> None:
    try:
        corpus.check_files(frontend)
    except UserError as error:
        message = f"a set that is scored must be whole, but {error}"
        findings.refuse("missing audio", message, corpus.name, role)


def _check_budget(corpus: str, is_bad: np.ndarray, config: Config, findings: Findings) -> None:
    """`is_bad` is of the cuts that training would draw."""
    if is_bad.sum() > (limit := config.skips.max_share) * len(is_bad):
        share = f"{is_bad.sum():,} of {len(is_bad):,} cuts of {corpus}"
        message = f"{share} are bad, which is over skips.max_share={limit}."
        findings.refuse("too much bad audio", message, corpus, "train")


def _check_overlap(
    sets: _Sets, scans: dict[tuple[str, str], AudioScan], findings: Findings
) -> None:
    """The same samples in any corpus, or the same id and text in one."""
    trained = [name for name, role in sets if role == "train"]
    scored = [(name, role) for name, role in sets if role != "train"]
    for name, (other_name, role) in product(trained, scored):
        corpus, scan, other = sets[name, "train"], scans[name, "train"], scans[other_name, role]
        shared = np.isin(scan.content, other.content) & (scan.content != 0)
        if name == other_name:
            shared |= np.isin(scan.label, other.label)
        message = f"it is also in {other_name}'s {role} set."
        findings.warn_of_rows("also scored", message, corpus, "train", corpus.rows[shared])


def _check_hold_outs(
    setup: Setup, sets: _Sets, scans: dict[tuple[str, str], AudioScan], findings: Findings
) -> None:
    """The split goes by what listings say. Here the samples are compared too."""
    for name, held in setup.hold_outs.split.held.items():
        rows = locate(corpus := sets[name, "train"], held)
        content = scans[name, "train"].content[rows]
        if held.doubt:
            message = f"{name}'s hold-out may have been trained on: {held.doubt}."
            findings.warn("also scored", message, name, "held out")
        if not any(map(str.strip, replace(corpus, rows=rows).texts())):
            findings.refuse("setup", f"the cuts held out of {name} have no transcripts.")
        if bad := int((content == 0).sum()):
            message = f"{bad:,} of the {len(rows):,} cuts held out of {name} have bad audio."
            findings.warn("bad hold-out", message, name, "held out")
        for trained in setup.corpora:
            shared = np.isin(
                scans[trained.name, "train"].content[trained.rows], content[content != 0]
            )
            message = f"its audio is also among the cuts held out of {name}."
            findings.warn_of_rows("also scored", message, trained, "train", trained.rows[shared])
