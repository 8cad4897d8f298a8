"""What a run folder holds for a report. A run that has not finished has only curves."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import yaml

from mctrain.errors import UserError
from mctrain.migrations import read_metrics
from mctrain.run_files import CONFIG, EXAMPLES, MIX, RESULTS
from mctrain.terminal import say

_MAX_RUNS = 200


@dataclass(frozen=True)
class RunData:
    name: str
    settings: dict[str, Any]  # by their dotted names
    curves: dict[str, dict[int, float]]  # for each tag, by step
    results: dict[str, Any]  # these three by corpus
    examples: dict[str, Any]
    mix: dict[str, Any]

    @classmethod
    def read(cls, folder: Path, name: str, with_examples: bool) -> Self:
        try:
            settings = dict(_flat(yaml.safe_load((folder / CONFIG).read_bytes())))
            results, mix = _json(folder / RESULTS), _json(folder / MIX)
            is_shown = with_examples and settings.get("report.examples", True)
            examples = _json(folder / EXAMPLES) if is_shown else {}
        except (ValueError, AttributeError, yaml.YAMLError) as error:
            raise UserError(f"{folder} holds a damaged file: {error}") from error
        return cls(name, settings, read_metrics(folder), results.get("corpora", {}), examples, mix)

    def minutes(self, steps: Sequence[float]) -> np.ndarray:
        """Of training, so not counting any break before the run was resumed."""
        pace = {0: 0.0} | self.curves.get("train/step_seconds", {})
        elapsed = np.cumsum(np.diff([0, *pace]) * list(pace.values())) / 60
        return np.interp(steps, list(pace), elapsed)

    def mean(self, tag: str) -> float | None:
        """Over the steps. Each value stands for those since the value before."""
        values = self.curves.get(tag, {})
        weights = np.diff([0, *values])
        return float(np.average(list(values.values()), weights=weights)) if weights.any() else None

    def last(self, tag: str) -> float:
        return [0, *self.curves.get(tag, {}).values()][-1]


def run_folders(folders: Sequence[Path]) -> list[Path]:
    """The runs that `folders` stand for. Each is a run, or a sweep of them."""
    runs: list[Path] = []
    for folder in folders:
        jobs = sorted(folder.glob(f"*/{CONFIG}"), key=lambda path: (len(str(path)), path))
        configs = [*folder.glob(CONFIG)] or jobs
        if not configs:
            raise UserError(f"{folder} is neither a run folder nor a sweep: it has no {CONFIG}.")
        taken = [config.parent for config in configs]
        subfolders = folder.glob("[!.]*/") if configs is jobs else (job.parent for job in jobs)
        for left_out in sorted(set(subfolders) - set(taken)):
            cause = f"it has no {CONFIG}" if configs is jobs else f"{folder} is itself a run"
            say(f"Left out {left_out}: {cause}")
        runs += map(Path.resolve, taken)
    return runs


def read_runs(folders: Sequence[Path], with_examples: bool = True) -> list[RunData]:
    """Each run of `folders` once, named by its path from the folder that they share."""
    if len(runs := list(dict.fromkeys(run_folders(folders)))) > _MAX_RUNS:
        raise UserError(f"a report takes at most {_MAX_RUNS} runs, and there are {len(runs):,}.")
    common = next(p for p in runs[0].parents if all(p in run.parents for run in runs))
    common = common.parent if runs[0].name.isdigit() and runs[0].parent == common else common
    return [RunData.read(run, str(run.relative_to(common)), with_examples) for run in runs]


def _json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
