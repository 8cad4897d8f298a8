"""Time and peak memory of the loss step, beside the matmul floor and torchaudio.

python -m benchmarks.loss [WORKLOAD ...]; docs/loss-speed.md has the method.
"""

import argparse
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks.harness.baselines import Floor, torchaudio_loss, torchaudio_sample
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
    read_shapes,
    workloads,
)

REPEATS = 3
WARM_UP = np.array([[20, 6], [15, 4]])
COLUMNS = [
    "Workload",
    "Step, ms",
    "Peak, MB",
    "Floor, ms",
    "Step / floor",
    "Step / own floor",
    "Sample",
    "torchaudio / ours, ms",
    "torchaudio / ours, MB",
]


class Trial:
    """A workload with its heads, warmed up on the default device."""

    def __init__(
        self, workload: Workload, fitted: np.ndarray | None, unpruned: bool = False
    ) -> None:
        torch.manual_seed(0)
        self.workload, self.unpruned, self.device = workload, unpruned, default_device()
        self.heads = [Head(workload.vocabulary).to(self.device) for _ in range(workload.heads)]
        if fitted is not None:
            vector_to_parameters(torch.tensor(fitted).to(self.device), self.heads[0].parameters())
        self.time(WARM_UP)

    def draw(self, shapes: Shapes) -> list[Inputs]:
        """Deal a batch's utterances to the heads in turn."""
        count = min(len(self.heads), len(shapes))
        vocabulary = self.workload.vocabulary
        return [Inputs.draw(shapes[h::count], vocabulary, self.device, h) for h in range(count)]

    def time(self, shapes: Shapes) -> float:
        batch = self.draw(shapes)
        return seconds(lambda: sum(map(self._loss, self.heads, batch)).backward(), self.device)

    def first_pass(self) -> tuple[list[float], float]:
        """Return the seconds of each batch, and the peak MB over them all."""
        times: list[float] = []
        steps = map(self.time, self.workload.batches)
        return times, peak_megabytes(partial(times.extend, steps), self.device)

    def _loss(self, head: Head, inputs: Inputs) -> Tensor:
        return torchaudio_loss(head.joiner, inputs) if self.unpruned else head(inputs)


def fit_head(workload: Workload) -> np.ndarray:
    """Return the parameters of a head fitted to the workload's first batch."""
    trial = Trial(workload, None)
    trial.heads[0].fit(trial.draw(workload.batches[0])[0], workload.fitting_steps)
    return parameters_to_vector(trial.heads[0].parameters()).numpy(force=True)


def against_floors(workload: Workload, fitted: np.ndarray | None) -> list[str]:
    trial = Trial(workload, fitted)
    _, megabytes = trial.first_pass()
    products = Floor(workload.vocabulary, trial.device)

    def in_turn(shapes: Shapes) -> list[float]:
        floors = products.with_torch_mm, products.with_our_product
        return [trial.time(shapes), *(seconds(partial(f, shapes), trial.device) for f in floors)]

    times = [[in_turn(shapes) for shapes in workload.batches] for _ in range(REPEATS)]
    step, floor, own_floor = 1000 * np.median(times, 0).mean(0)
    ratios = f"{step / floor:.2f}", f"{step / own_floor:.2f}"
    return [f"{step:,.1f}", f"{megabytes:,.0f}", f"{floor:,.1f}", *ratios]


def best_of_passes(workload: Workload, unpruned: bool) -> tuple[float, float]:
    """Return the least milliseconds of the workload's batches, and their peak MB."""
    times, megabytes = Trial(workload, None, unpruned).first_pass()
    return 1000 * min(times), megabytes


def against_torchaudio(workload: Workload) -> list[str]:
    if find_spec("torchaudio") is None:
        return ["no torchaudio", "", ""]
    batch = workload.batches[0]
    sample = torchaudio_sample(batch, workload.vocabulary, default_device())
    twice = replace(workload, batches=[sample, sample])
    theirs, ours = (in_new_process(best_of_passes, twice, unpruned) for unpruned in (True, False))
    pairs = [f"{their:,.0f} / {our:,.0f}" for their, our in zip(theirs, ours, strict=True)]
    return [f"{len(sample)} of {len(batch)}", *pairs]


def main() -> None:
    known = workloads(read_shapes())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(known))
    names = parser.parse_args().names or list(known)
    if unknown := set(names) - set(known):
        parser.error(f"no workload is named {unknown.pop()}; choose from {', '.join(known)}")

    print(f"The loss step in fp32: {describe(default_device())}. {describe_shapes()}\n")
    print("| " + " | ".join(COLUMNS) + " |\n|---|" + "--:|" * (len(COLUMNS) - 1))
    for name in names:
        workload = known[name]
        fitted = in_new_process(fit_head, workload) if workload.fitting_steps else None
        row = [*in_new_process(against_floors, workload, fitted), *against_torchaudio(workload)]
        print("| " + " | ".join([name, *row]) + " |", flush=True)


if __name__ == "__main__":
    main()
