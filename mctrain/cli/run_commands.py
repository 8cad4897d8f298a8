"""The commands that prepare data, train on it, and report on runs."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from mctrain.cli.options import (
    AllowCommands,
    AsJson,
    ConfigDir,
    Overrides,
    Overwrite,
    Part,
    SourceText,
    check_needs,
)
from mctrain.run_files import REPORT


def import_source(
    source: SourceText,
    out: Annotated[Path, Argument(help="The manifest to write: NAME.jsonl.gz.")],
    part: Part = None,
    origin: Annotated[str | None, Option(help="Tag each cut with this origin.")] = None,
    features: Annotated[
        bool, Option("--features", help="Precompute fbank, into NAME.lca.")
    ] = False,
    allow_commands: AllowCommands = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a corpus of any known layout as lhotse cuts."""
    from mctrain.cli.inputs import input_files
    from mctrain.cli.sources import open_corpus
    from mctrain.data.export_cuts import cuts_paths, write_cuts
    from mctrain.outputs import OutputGuard
    from mctrain.terminal import say

    outputs = cuts_paths(out, features)
    corpus = open_corpus(source, part, allow_commands)
    with OutputGuard("import", out.parent, input_files(corpus), overwrite) as guard:
        guard.check(outputs)
        faults = write_cuts(corpus, out, origin, features)
    for reason in (*(f"{count:,}: {why}" for why, count in corpus.dropped.items()), *faults):
        say(f"Left out {reason}")
    say(f"Wrote {len(corpus.rows) - len(faults):,} cuts to {out}")
    if faults:
        raise Exit(1)


def check(
    overrides: Overrides = None,
    workers: Annotated[
        int | None, Option(min=0, help="Processes. Default: one for each core.")
    ] = None,
    as_json: AsJson = False,
    config_dir: ConfigDir = None,
) -> None:
    """List every fault in a run's data. The exit status is 1 if training would fail."""
    from mctrain.cli.tables import print_findings
    from mctrain.config.compose import load_config
    from mctrain.inference.read_ahead import available_cores
    from mctrain.prepare.check import check

    config = load_config(overrides or [], config_dir)
    findings = check(config, available_cores() if workers is None else workers)
    if as_json:
        report = {"trains": findings.trains, **asdict(findings)}
        print(json.dumps(report, indent=2, ensure_ascii=False))
    else:
        print_findings(findings)
    if not findings.trains:
        raise Exit(1)


def plan(
    overrides: Overrides = None,
    epoch: Annotated[int, Option(min=0, max=10**9, help="The first is 0.")] = 0,
    ranks: Annotated[int, Option(min=1, max=10**4, help="How many devices share it.")] = 1,
    batches: Annotated[Path | None, Option(help="Write each batch's cuts to this file.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    config_dir: ConfigDir = None,
) -> None:
    """Show what an epoch would hold, without reading audio."""
    from mctrain.cli.plan import show_plan
    from mctrain.config.compose import load_config

    check_needs("--batches", batches, {"--overwrite": overwrite})
    config = load_config(overrides or [], config_dir)
    show_plan(config, config_dir, epoch, ranks, batches, overwrite, as_json)


def report(
    runs: Annotated[list[Path], Argument(help="Run folders, or folders of sweeps.")],
    out: Annotated[Path, Option(help="The page to write.")] = Path(REPORT),
    examples: Annotated[bool, Option(help="Show the test sets' errors, with their audio.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Write one page that compares runs."""
    from mctrain.cli.inputs import note_repeats
    from mctrain.outputs import OutputGuard
    from mctrain.reports.page import write_report
    from mctrain.reports.run_data import run_folders
    from mctrain.terminal import say

    folders = run_folders(runs)
    note_repeats(folders, "is shown once")
    inputs = (path for run in folders for path in run.rglob("*") if path.suffix != ".html")
    with OutputGuard.of_file("report", out, inputs, overwrite):
        write_report(folders, out, examples)
    say(f"Wrote {out}")
