"""Time and peak memory of the loss step, beside the matmul floor and torchaudio.

python -m benchmarks.loss [WORKLOAD ...] [--no-torchaudio]; docs/loss-speed.md has the method.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks.harness.baselines import Floor, torchaudio_step
from benchmarks.harness.meters import default_device, describe, peak_megabytes, seconds
from benchmarks.harness.workloads import (
    Head,
    Inputs,
    Shapes,
    Workload,
    describe_shapes,
    read_shapes,
    workloads,
)

REPEATS = 3
WARM_UP = np.array([[20, 6], [15, 4]])
COLUMNS = [
    "Workload",
    "Step, ms",
    "Peak, MB",
    "torch.mm floor, ms",
    "Ratio",
    "Own floor, ms",
    "Ratio",
    "torchaudio: time",
    "Peak, MB",
]


class Trial:
    """A workload with its heads, on the default device."""

    def __init__(self, workload: Workload) -> None:
        torch.manual_seed(0)
        self.workload, self.device = workload, default_device()
        self.heads = [Head(workload.vocabulary).to(self.device) for _ in range(workload.heads)]

    def draw(self, shapes: Shapes) -> list[Inputs]:
        """Deal a batch's utterances to the heads in turn."""
        count = min(len(self.heads), len(shapes))
        vocabulary = self.workload.vocabulary
        return [Inputs.draw(shapes[h::count], vocabulary, self.device, h) for h in range(count)]

    def step(self, batch: list[Inputs]) -> None:
        sum(map(Head.__call__, self.heads, batch)).backward()

    def time(self, step: Callable[[list[Inputs]], None], shapes: Shapes) -> float:
        return seconds(partial(step, self.draw(shapes)), self.device)


def fit_head(workload: Workload) -> np.ndarray:
    """Return the parameters of a head fitted to the workload's first batch."""
    trial = Trial(workload)
    trial.heads[0].fit(trial.draw(workload.batches[0])[0], workload.fitting_steps)
    return parameters_to_vector(trial.heads[0].parameters()).numpy(force=True)


def measure_ours(workload: Workload, fitted: np.ndarray | None) -> tuple[np.ndarray, float]:
    """Return, for each batch, the median seconds of the step and both floors; and the peak MB."""
    trial = Trial(workload)
    if fitted is not None:
        vector_to_parameters(torch.tensor(fitted, device=trial.device), trial.heads[0].parameters())
    trial.step(trial.draw(WARM_UP))

    def first_pass() -> None:
        for shapes in workload.batches:
            trial.step(trial.draw(shapes))

    megabytes = peak_megabytes(first_pass, trial.device)
    floor = Floor(workload.vocabulary, trial.device)

    def in_turn(shapes: Shapes) -> list[float]:
        return [
            trial.time(trial.step, shapes),
            seconds(partial(floor.with_torch_mm, shapes), trial.device),
            seconds(partial(floor.with_our_product, shapes), trial.device),
        ]

    times = [[in_turn(shapes) for shapes in workload.batches] for _ in range(REPEATS)]
    return np.median(times, 0), megabytes


def measure_torchaudio(workload: Workload) -> tuple[float, float]:
    """Return the seconds and the peak MB of the workload's first batch."""
    from torchaudio.functional import rnnt_loss

    trial, times = Trial(workload), []

    def step(batch: list[Inputs]) -> None:
        for head, inputs in zip(trial.heads, batch, strict=False):
            torchaudio_step(head.joiner, inputs, rnnt_loss)

    def passes() -> None:
        # On a GPU, the first pass also pays for the allocator's growth.
        count = 1 if trial.device.type == "cpu" else REPEATS
        times.extend(trial.time(step, workload.batches[0]) for _ in range(count))

    step(trial.draw(WARM_UP))
    megabytes = peak_megabytes(passes, trial.device)
    return min(times), megabytes


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def table_row(workload: Workload, with_torchaudio: bool) -> list[str]:
    fitted = in_fresh_process(fit_head, workload) if workload.fitting_steps else None
    times, megabytes = in_fresh_process(measure_ours, workload, fitted)
    step, *floors = 1000 * times.mean(0)
    row = [f"{step:,.1f}", f"{megabytes:,.0f}"]
    for floor in floors:
        row += [f"{floor:,.1f}", f"{step / floor:.2f}x"]
    if not (with_torchaudio and workload.against_torchaudio):
        return [*row, "", ""]
    their_seconds, their_megabytes = in_fresh_process(measure_torchaudio, workload)
    return [*row, f"{their_seconds / times[0, 0]:.1f}x ours", f"{their_megabytes:,.0f}"]


def main() -> None:
    known = workloads(read_shapes())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(known))
    parser.add_argument("--no-torchaudio", action="store_true", help="leave out the slow baseline")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no workload is named {unknown.pop()}; choose from {', '.join(known)}")
    installed = find_spec("torchaudio") is not None

    print(f"The loss step in fp32: {describe(default_device())}. {describe_shapes()}")
    print("" if installed else "torchaudio is not installed, so its columns are empty.\n")
    print("| " + " | ".join(COLUMNS) + " |\n|---|" + "--:|" * (len(COLUMNS) - 1))
    for name in arguments.names or known:
        row = table_row(known[name], installed and not arguments.no_torchaudio)
        print("| " + " | ".join([name, *row]) + " |", flush=True)


if __name__ == "__main__":
    main()
