"""Starts one training run, or a Hydra sweep of them."""

import logging
import math
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice, product
from pathlib import Path

import hydra
import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from pytorch_lightning.utilities.exceptions import SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from mctrain.cli.tables import print_scores
from mctrain.config.compose import (
    CONF,
    compose_config,
    config_errors,
    hydra_overrides,
    parse_overrides,
    quote_if_needed,
    quoted,
    search_path,
    to_config,
)
from mctrain.config.schema import Config
from mctrain.terminal import say
from mctrain.training.checkpoints import Terminated
from mctrain.training.run import train

_JOBS_CHECKED_AHEAD = 32


def run_one(overrides: Sequence[str], config_dir: Path | None) -> None:
    _run(compose_config(overrides, config_dir), [*overrides, *search_path(config_dir)])


def run_sweep(overrides: Sequence[str], config_dir: Path | None) -> None:
    overrides = list(map(quote_if_needed, overrides))
    jobs = islice(_grid(overrides), _JOBS_CHECKED_AHEAD)
    first, *_ = (compose_config(job, config_dir) for job in jobs)
    # Hydra would read the clock again, so the folder is settled here, unless an override names it.
    given = {own.key_or_group: own.value() for own in parse_overrides(overrides)}
    folder = Path(str(given.get("hydra.sweep.dir", first.run_dir)))
    arguments = [
        "--multirun",
        f"hydra.sweep.dir={quoted(folder)}",
        *hydra_overrides(overrides, config_dir),
    ]
    logging.getLogger("optuna.storages").setLevel(logging.WARNING)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come to us, and not to Hydra's printer
    with config_errors(), _command_line(arguments):
        hydra.main(str(CONF), "config", version_base="1.3")(_sweep_job)()
    if (best := folder / "optimization_results.yaml").exists():
        say(f"\nFrom {best}:\n{best.read_text().rstrip()}")
    say(f"\nThe sweep is in {folder}. To compare its runs, give that to `mctrain report`")


def _grid(overrides: Sequence[str]) -> Iterator[Sequence[str]]:
    """The overrides of each job, leaving out those that a sweeper draws from an interval."""
    choices = [
        [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
        if override.is_sweep_override()
        else [text]
        for text, override in zip(overrides, parse_overrides(overrides), strict=True)
        if not override.is_interval_sweep() and not override.is_hydra_override()
    ]
    return product(*choices)


def _sweep_job(composed: DictConfig) -> float:
    """Returns what a sweeper should minimise."""
    job = HydraConfig.get()
    say(f"\nJob {job.job.num}: {' '.join(text.lstrip('+') for text in job.overrides.task)}")
    searched = [text for text in job.overrides.hydra if text.startswith("hydra.searchpath")]
    config = replace(to_config(composed), run_dir=job.runtime.output_dir)
    return _run(config, [*job.overrides.task, *searched])


def _quiet_libraries() -> None:
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", message=".*LeafSpec")  # Lightning's use of torch, not ours


def _run(config: Config, overrides: Sequence[str]) -> float:
    _quiet_libraries()
    torch.set_flush_denormal(True)  # a CPU is many times slower on them
    # Lightning starts the other ranks from the command line, which must lead them to this run.
    with (
        _command_line(["train", *overrides, f"run_dir={quoted(config.run_dir)}"]),
        _as_main_module(),
        _fresh_ranks(),
    ):
        try:
            outcome = train(config)
        except (Terminated, SIGTERMException):  # Lightning would exit with status 0
            say(f"Stopped by SIGTERM. The same command with run_dir={config.run_dir} goes on")
            sys.exit(128 + signal.SIGTERM)
    if outcome is None:
        return math.nan
    print_scores(outcome.evaluations)
    scored = ", its results" if outcome.evaluations else ""
    say(f"The model{scored} and report.html are in {config.run_dir}")
    return math.nan if outcome.validation_wer is None else outcome.validation_wer


@contextmanager
def _fresh_ranks() -> Iterator[None]:
    """Undo Lightning's launch, or the next job of a sweep would take its ranks to be running."""
    environment = dict(os.environ)
    try:
        yield
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
        os.environ.clear()
        os.environ.update(environment)


@contextmanager
def _command_line(arguments: Sequence[str]) -> Iterator[None]:
    original, sys.argv = sys.argv, [sys.argv[0], *arguments]
    try:
        yield
    finally:
        sys.argv = original


@contextmanager
def _as_main_module() -> Iterator[None]:
    """Have Lightning start ranks with `python -m mctrain`, whatever started this process."""
    main = sys.modules["__main__"]
    original, main.__spec__ = main.__spec__, find_spec("mctrain.__main__")
    try:
        yield
    finally:
        main.__spec__ = original
