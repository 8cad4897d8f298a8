"""Time and peak memory of the loss step: on a GPU beside k2, on a CPU beside the matmul floor.

python -m benchmarks.loss [WORKLOAD ...]; docs/loss-speed.md has the method.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks.harness.baselines import Floor, torchaudio_loss, torchaudio_sample
from benchmarks.harness.launches import launches_and_busy_seconds
from benchmarks.harness.meters import (
    default_device,
    describe,
    in_new_process,
    peak_megabytes,
    seconds,
)
from benchmarks.harness.workloads import (
    Head,
    Inputs,
    Shapes,
    Workload,
    describe_shapes,
    one_call,
    read_shapes,
    three_calls,
    workloads,
)

Loss = Callable[[Sequence[Head], Sequence[Inputs]], Tensor]
REPEATS = {"cpu": 3, "cuda": 9}
WARM_UP = np.array([[20, 6], [15, 4]])
CPU_COLUMNS = [
    "Step, ms",
    "Peak, MB",
    "Floor, ms",
    "Step / floor",
    "Step / oneDNN floor",
    "Three calls / oneDNN floor",
    "Sample",
    "torchaudio / ours, ms",
    "torchaudio / ours, MB",
]
GPU_COLUMNS = ["Step, ms", "GPU busy, ms", "Launches", "Peak, MB"]


class Trial:
    """A workload with its heads, warmed up on the default device."""

    def __init__(self, workload: Workload, fitted: np.ndarray | None, loss: Loss) -> None:
        torch.manual_seed(0)
        self.workload, self.loss, self.device = workload, loss, default_device()
        self.heads = [Head(workload.vocabulary).to(self.device) for _ in range(workload.heads)]
        if fitted is not None:
            vector_to_parameters(torch.tensor(fitted).to(self.device), self.heads[0].parameters())
        self.time(WARM_UP)

    def draw(self, shapes: Shapes) -> list[Inputs]:
        """Deal a batch's utterances to the heads in turn."""
        count = min(len(self.heads), len(shapes))
        vocabulary = self.workload.vocabulary
        return [Inputs.draw(shapes[h::count], vocabulary, self.device, h) for h in range(count)]

    def step(self, shapes: Shapes, loss: Loss | None = None) -> Callable[[], None]:
        """Draw a batch, and return its forward and backward pass."""
        batch = self.draw(shapes)
        for head in self.heads:
            head.zero_grad()

        def run() -> None:
            with torch.autocast(self.device.type, torch.bfloat16, self.device.type == "cuda"):
                total = (loss or self.loss)(self.heads[: len(batch)], batch)
            total.backward()

        return run

    def time(self, shapes: Shapes, loss: Loss | None = None) -> float:
        return seconds(self.step(shapes, loss), self.device)

    def first_pass(self) -> tuple[list[float], float]:
        """Return the seconds of each batch, and the peak MB over them all."""
        times: list[float] = []
        steps = map(self.time, self.workload.batches)
        return times, peak_megabytes(partial(times.extend, steps), self.device)


def fit_head(workload: Workload) -> np.ndarray:
    """Return the parameters of a head fitted to the workload's first batch."""
    trial = Trial(workload, None, one_call)
    trial.heads[0].fit(trial.draw(workload.batches[0])[0], workload.fitting_steps)
    return parameters_to_vector(trial.heads[0].parameters()).numpy(force=True)


def on_gpu(workload: Workload, fitted: np.ndarray | None, backend: str) -> list[str]:
    trial = Trial(workload, fitted, partial(one_call, backend=backend))
    _, megabytes = trial.first_pass()
    times = [list(map(trial.time, workload.batches)) for _ in range(REPEATS[trial.device.type])]
    launches, busy = launches_and_busy_seconds(trial.step(workload.batches[0]))
    step = np.median(times, 0).mean()
    return [f"{1000 * step:.1f}", f"{1000 * busy:.1f}", str(launches), f"{megabytes:,.0f}"]


def against_floors(workload: Workload, fitted: np.ndarray | None) -> list[str]:
    trial = Trial(workload, fitted, one_call)
    _, megabytes = trial.first_pass()
    products = Floor(workload.vocabulary)

    def in_turn(shapes: Shapes) -> list[float]:
        floors = (partial(f, shapes) for f in (products.with_torch_mm, products.with_onednn))
        ours = trial.time(shapes), trial.time(shapes, three_calls)
        return [*ours, *(seconds(floor, trial.device) for floor in floors)]

    times = [[in_turn(shapes) for shapes in workload.batches] for _ in range(REPEATS["cpu"])]
    step, separate, floor, onednn = 1000 * np.median(times, 0).mean(0)
    ratios = (f"{ratio:.2f}" for ratio in (step / floor, step / onednn, separate / onednn))
    return [f"{step:,.1f}", f"{megabytes:,.0f}", f"{floor:,.1f}", *ratios]


def best_of_passes(workload: Workload, loss: Loss) -> tuple[float, float]:
    """Return the least milliseconds of the workload's batches, and their peak MB."""
    times, megabytes = Trial(workload, None, loss).first_pass()
    return 1000 * min(times), megabytes


def against_torchaudio(workload: Workload) -> list[str]:
    if find_spec("torchaudio") is None:
        return ["no torchaudio", "", ""]
    batch = workload.batches[0]
    sample = torchaudio_sample(batch, workload.vocabulary)
    twice = replace(workload, batches=[sample, sample])
    theirs, ours = (in_new_process(best_of_passes, twice, f) for f in (torchaudio_loss, one_call))
    pairs = [f"{their:,.0f} / {our:,.0f}" for their, our in zip(theirs, ours, strict=True)]
    return [f"{len(sample)} of {len(batch)}", *pairs]


def gpu_row(workload: Workload) -> list[str]:
    fitted = fit_head(workload) if workload.fitting_steps else None
    backends = ["native", "k2"] if find_spec("k2") else ["native"]
    return [cell for backend in backends for cell in on_gpu(workload, fitted, backend)]


def cpu_row(workload: Workload) -> list[str]:
    fitted = in_new_process(fit_head, workload) if workload.fitting_steps else None
    return [*in_new_process(against_floors, workload, fitted), *against_torchaudio(workload)]


def main() -> None:
    known, device = workloads(read_shapes()), default_device()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(known))
    names = parser.parse_args().names or list(known)
    if unknown := set(names) - set(known):
        parser.error(f"no workload is named {unknown.pop()}; choose from {', '.join(known)}")

    precision, columns, row = "fp32", CPU_COLUMNS, cpu_row
    if device.type == "cuda":
        theirs = [f"k2: {column}" for column in GPU_COLUMNS if find_spec("k2")]
        precision, columns, row = "bf16", GPU_COLUMNS + theirs, gpu_row
    print(f"The loss step in {precision}: {describe(device)}. {describe_shapes()}\n")
    print("| Workload | " + " | ".join(columns) + " |\n|---|" + "--:|" * len(columns))
    for name in names:
        print("| " + " | ".join([name, *row(known[name])]) + " |", flush=True)


if __name__ == "__main__":
    main()
