"""Starts one training run, or a Hydra sweep of them."""

import logging
import math
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from importlib.util import find_spec
from itertools import islice, product
from pathlib import Path
from typing import Any, NoReturn

import hydra
import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from pytorch_lightning import Callback
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from mctrain.cli.tables import print_scores
from mctrain.config.compose import (
    CONF,
    config_errors,
    hydra_arguments,
    load_config,
    search_path,
    to_config,
)
from mctrain.config.overrides import as_typed, parse_overrides, quoted
from mctrain.config.schema import Config
from mctrain.run_files import FINAL_MODEL
from mctrain.terminal import say
from mctrain.training.datamodule import GPU_WORKERS
from mctrain.training.run import train
from mctrain.training.signals import Stopped

_JOBS_CHECKED_AHEAD = 32
_GIGABYTES_PER_RANK, _GIGABYTES_PER_WORKER = 16, 2


def run_one(overrides: Sequence[str], config_dir: Path | None, overwrite: bool = False) -> None:
    _run(load_config(overrides, config_dir), [*overrides, *search_path(config_dir)], overwrite)


def run_sweep(overrides: Sequence[str], config_dir: Path | None, overwrite: bool = False) -> None:
    overrides = [as_typed(text, sweeping=True) for text in overrides]
    jobs = islice(_grid(overrides), _JOBS_CHECKED_AHEAD)
    first, *_ = (load_config(job, config_dir) for job in jobs)
    # Hydra would read the clock again, so the folder is settled here, unless an override names it.
    given = {override.key_or_group: override.value() for override in parse_overrides(overrides)}
    folder = Path(str(given.get("hydra.sweep.dir", first.run_dir)))
    arguments = [
        "--multirun",
        f"hydra.sweep.dir={quoted(folder)}",
        *hydra_arguments(overrides, config_dir),
        *slurm_resources(first, given),
    ]
    deletions = [text for text in overrides if text.startswith("~") and text not in arguments]
    job = partial(_sweep_job, deletions=deletions, overwrite=overwrite)
    logging.getLogger("optuna.storages").setLevel(logging.WARNING)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come to us, and not to Hydra's printer
    with config_errors(), _command_line(arguments):
        hydra.main(str(CONF), "config", version_base="1.3")(wraps(_sweep_job)(job))()
    if (best := folder / "optimization_results.yaml").exists():
        say(f"\nFrom {best}:\n{best.read_text().rstrip()}")
    say(f"\nThe sweep is in {folder}. To compare its runs, give that to `mctrain report`")


def slurm_resources(config: Config, given: Mapping[str, Any]) -> list[str]:
    """Cores and memory for the loader's workers, unless the user asks for some amount."""
    if given.get("hydra/launcher") != "submitit_slurm":
        return []
    workers = GPU_WORKERS if config.data.workers is None else config.data.workers
    tasks = int(given.get("hydra.launcher.tasks_per_node", 1))
    devices = config.trainer.get("devices")  # a single task starts the other ranks itself
    ranks = devices if tasks == 1 and isinstance(devices, int) and devices > 1 else tasks
    cores = ranks // tasks * (workers + 2)
    gigabytes = ranks * (_GIGABYTES_PER_RANK + _GIGABYTES_PER_WORKER * workers)
    wanted = {"cpus": f"cpus_per_task={cores}", "mem": f"mem_gb={gigabytes}"}
    return [
        f"hydra.launcher.{setting}"
        for kind, setting in wanted.items()
        if not any(key.startswith(f"hydra.launcher.{kind}") for key in given)
    ]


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


def _sweep_job(composed: DictConfig, deletions: Sequence[str], overwrite: bool) -> float:
    """Returns what a sweeper should minimise."""
    job = HydraConfig.get()
    say(f"\nJob {job.job.num}: {' '.join(text.lstrip('+') for text in job.overrides.task)}")
    searched = [text for text in job.overrides.hydra if text.startswith("hydra.searchpath")]
    overrides, composed.run_dir = [*job.overrides.task, *deletions], job.runtime.output_dir
    return _run(to_config(composed, overrides), [*overrides, *searched], overwrite)


def _quiet_libraries() -> None:
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)  # as it ends ranks
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    # These two are about Lightning's use of torch, and not ours.
    warnings.filterwarnings("ignore", message=".*LeafSpec")
    warnings.filterwarnings("ignore", message="The AccumulateGrad node's stream")
    warnings.filterwarnings("ignore", message="ReduceLROnPlateau conditioned on")  # until validated


class _ProcessSettings(Callback):
    """Made in this process, and made again in each one that `ddp_spawn` pickles it for."""

    def __init__(self) -> None:
        _quiet_libraries()
        torch.set_flush_denormal(True)  # a CPU is many times slower on them

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()


def _run(config: Config, overrides: Sequence[str], overwrite: bool) -> float:
    # Lightning starts the other ranks from the command line, which must lead them to this run.
    with (
        _command_line(["train", *overrides, f"run_dir={quoted(config.run_dir)}"]),
        _as_main_module(),
        _fresh_ranks(),
    ):
        try:
            outcome = train(config, [_ProcessSettings()], overwrite=overwrite)
        except Stopped as stop:
            _exit_after(stop, config)
        except SIGTERMException:  # before the first step. Lightning would exit with status 0
            _exit_after(Stopped(signal.SIGTERM), config)
    if outcome is None:
        return math.nan
    print_scores(outcome.evaluations, Path(config.run_dir, FINAL_MODEL))
    scored = ", its results" if outcome.evaluations else ""
    say(f"The model{scored} and report.html are in {config.run_dir}")
    return math.nan if outcome.validation_wer is None else outcome.validation_wer


def _exit_after(stop: Stopped, config: Config) -> NoReturn:
    if rank_zero_only.rank:  # type: ignore[attr-defined]
        sys.exit(0)  # at any other status, a launcher may kill the first rank before it has ended
    say(f"{stop}. The same command with run_dir={config.run_dir} goes on")
    # A launcher's own handler, such as the one by which submitit queues the job again, comes next.
    handler = signal.getsignal(stop.number)
    if callable(handler) and handler is not signal.default_int_handler:
        handler(stop.number, None)
    sys.exit(128 + stop.number)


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
