"""The dry run behind `mctrain plan`."""

import json
from dataclasses import asdict
from pathlib import Path

from mctrain.cli.tables import print_plan
from mctrain.config.schema import Config
from mctrain.config.trainer_arguments import check_arguments
from mctrain.data.samplers import PlanSampler
from mctrain.errors import UserError
from mctrain.files import line_writer
from mctrain.mixing.planner import Plan
from mctrain.mixing.summary import summarize
from mctrain.prepare.setup import Setup
from mctrain.terminal import with_progress


def show_plan(config: Config, epoch: int, ranks: int, batches: Path | None, as_json: bool) -> None:
    if config.mix.sampler != "plan":
        raise UserError(
            f"the {config.mix.sampler} sampler draws its batches as it reads, so it has no plan. "
            "With mix.sampler=plan you see the filters and quotas, which both samplers share."
        )
    check_arguments(config.trainer)
    setup = Setup.prepare(config)
    plan = setup.planner.plan(epoch, ranks)
    if batches:
        _write_batches(setup, plan, batches)
    summary = summarize(setup.planner, plan)
    if not as_json:
        print_plan(summary, setup.unknown_rates)
        return
    report = asdict(summary)
    for name, rate in setup.unknown_rates.items():
        report["corpora"][name]["unknown_rate"] = rate
    print(json.dumps(report, indent=2))


def _write_batches(setup: Setup, plan: Plan, path: Path) -> None:
    samplers = [PlanSampler(setup.corpora, setup.planner, r, plan.ranks) for r in range(plan.ranks)]
    with line_writer(path) as write:
        for step in with_progress(range(plan.steps), "Listing batches"):
            for sampler in samplers:
                request = sampler.request(plan, step)
                line = {
                    "step": step,
                    "rank": sampler.rank,
                    "cuts": [[u.origin, u.cut.id] for u in request.utterances],
                    "speeds": request.speeds,
                    "padded_frames": plan.padded_frames(step, sampler.rank),
                }
                write(json.dumps(line, ensure_ascii=False))
