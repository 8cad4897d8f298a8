"""The dry run behind `mctrain plan`."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import msgspec

from mctrain.cli.inputs import input_files
from mctrain.cli.tables import print_plan
from mctrain.config.schema import Config
from mctrain.data.samplers import PlanSampler
from mctrain.errors import UserError
from mctrain.files import line_writer
from mctrain.mixing.planner import Plan
from mctrain.mixing.summary import summarize
from mctrain.outputs import OutputGuard
from mctrain.prepare.setup import Setup
from mctrain.terminal import with_progress


def show_plan(
    config: Config,
    config_dir: Path | None,
    epoch: int,
    ranks: int,
    batches: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Print the plan of `epoch` on `ranks` devices, and list its cuts in the file `batches`."""
    if config.mix.sampler != "plan":
        raise UserError(
            f"the {config.mix.sampler} sampler draws its batches as it reads, so it has no plan. "
            "With mix.sampler=plan you see the filters and quotas, which both samplers share."
        )
    setup = Setup.prepare(config)
    if batches:
        with OutputGuard.of_file("plan", batches, _inputs(config, config_dir, setup), overwrite):
            _write_batches(setup, setup.planner.plans(epoch, ranks), batches)
    summary = summarize(setup.planner, setup.planner.plans(epoch, ranks))
    if not as_json:
        print_plan(summary, setup.unknown_rates)
        return
    report = asdict(summary)
    for name, rate in setup.unknown_rates.items():
        report["corpora"][name]["unknown_rate"] = rate
    print(json.dumps(report, indent=2))


def _inputs(config: Config, config_dir: Path | None, setup: Setup) -> Iterator[Path]:
    """Every path that a setting names, a user's recipes, and the training corpora's files."""
    yield from input_files(*_named_paths(msgspec.to_builtins(config)), *setup.corpora)
    yield from config_dir.rglob("*.yaml") if config_dir else ()


def _named_paths(setting: object) -> Iterator[Path]:
    if isinstance(setting, str):
        yield Path(os.path.expanduser(setting))  # noqa: PTH111  (pathlib's may raise)
    elif isinstance(setting, dict | list):
        for value in setting.values() if isinstance(setting, dict) else setting:
            yield from _named_paths(value)


def _write_batches(setup: Setup, plans: Iterator[Plan], path: Path) -> None:
    steps = ((plan, step) for plan in plans for step in plan.steps_from())
    with line_writer(path) as write:
        for plan, step in with_progress(steps, "Listing batches"):
            for rank in range(plan.ranks):
                sampler = PlanSampler(setup.corpora, setup.planner, rank, plan.ranks)
                request = sampler.request(plan, step)
                line = {
                    "step": step,
                    "rank": rank,
                    "cuts": [[u.origin, u.cut.id] for u in request.utterances],
                    "speeds": request.speeds,
                    "padded_frames": plan.padded_frames(step, rank),
                }
                write(json.dumps(line, ensure_ascii=False))
