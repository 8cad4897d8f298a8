"""What a run folder holds for a report. A run that has not finished has only curves."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import yaml
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from mctrain.errors import UserError
from mctrain.run_files import CONFIG, EXAMPLES, MIX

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
    def read(cls, folder: Path, name: str) -> Self:
        try:
            settings = dict(_flat(yaml.safe_load((folder / CONFIG).read_bytes())))
            results, examples, mix = (
                _json(folder / file) for file in ("results.json", EXAMPLES, MIX)
            )
        except (ValueError, AttributeError, yaml.YAMLError) as error:
            raise UserError(f"{folder} holds a damaged file: {error}") from error
        return cls(name, settings, _curves(folder), results.get("corpora", {}), examples, mix)

    def minutes(self, steps: Sequence[float]) -> np.ndarray:
        """Of training, so not counting any break before the run was resumed."""
        pace = {0: 0.0} | self.curves.get("train/step_seconds", {})
        elapsed = np.cumsum(np.diff([0, *pace]) * list(pace.values())) / 60
        return np.interp(steps, list(pace), elapsed)

    def mean(self, tag: str) -> float | None:
        values = self.curves.get(tag)
        return (
            float(np.average(list(values.values()), weights=np.diff([0, *values])))
            if values
            else None
        )

    def last(self, tag: str) -> float:
        return [0, *self.curves.get(tag, {}).values()][-1]


def read_runs(folders: Sequence[Path]) -> list[RunData]:
    """Each folder is a run, or a sweep of them."""
    runs: list[Path] = []
    for folder in folders:
        jobs = sorted(folder.glob(f"*/{CONFIG}"), key=lambda path: (len(str(path)), path))
        configs = [*folder.glob(CONFIG)] or jobs
        if not configs:
            raise UserError(f"{folder} is neither a run folder nor a sweep: it has no {CONFIG}.")
        runs += [config.parent.resolve() for config in configs]
    if len(runs := list(dict.fromkeys(runs))) > _MAX_RUNS:
        raise UserError(f"a report takes at most {_MAX_RUNS} runs, and there are {len(runs):,}.")
    common = next(p for p in runs[0].parents if all(p in run.parents for run in runs))
    common = common.parent if runs[0].name.isdigit() and runs[0].parent == common else common
    return [RunData.read(run, str(run.relative_to(common))) for run in runs]


def _curves(folder: Path) -> dict[str, dict[int, float]]:
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for path in sorted(folder.glob("events.out.tfevents.*")):  # a resumed run's steps win
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if value.HasField("simple_value") and event.step:
                    curves[value.tag][event.step] = value.simple_value
    return {tag: dict(sorted(values.items())) for tag, values in curves.items()}


def _json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
