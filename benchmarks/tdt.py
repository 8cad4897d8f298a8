"""Time and peak memory of a joiner of Parakeet's size and its TDT loss, beside transformers'.

python -m benchmarks.tdt [--utterances N] [LOSS ...]; docs/loss-speed.md has the method.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

from benchmarks.harness.meters import (
    default_device,
    describe,
    in_new_process,
    peak_megabytes,
    seconds,
)
from mctrain.models.transducer import Transducer, TransducerSpec

FRAMES, TOKENS, VOCABULARY = 188, 70, 8193  # of 15 s
SPEC = TransducerSpec(640, 1, activation="relu", durations=(0, 1, 2, 3, 4), has_simple=False)


def with_transformers(head: Transducer, frames: Tensor, positions: Tensor, *text: Tensor) -> Tensor:
    from transformers.loss.loss_tdt import tdt_loss

    hidden = head.hidden(frames[:, :, None], positions[:, None])
    labels = (x.to(frames.device) for x in text)
    logits = head.joiner(hidden), head.duration_joiner(hidden)
    return tdt_loss(*logits, *labels, 0, list(head.durations), reduction="sum")


def with_ours(band: int | None, head: Transducer, *inputs: Tensor) -> Tensor:
    return head.losses(*inputs, band=band).losses.sum()


LOSSES: dict[str, Callable[..., Tensor]] = {
    "pruned": partial(with_ours, 5),
    "exact": partial(with_ours, None),
    "transformers": with_transformers,
}


def measure(name: str, utterances: int) -> tuple[float, float]:
    """Return the seconds and the peak MB of a forward and backward pass, after a small one."""
    torch.manual_seed(0)
    device = default_device()
    head = SPEC.build(SPEC.width, VOCABULARY).to(device)

    def step(size: int, frames: int, tokens: int) -> None:
        shapes = (size, frames, SPEC.width), (size, tokens + 1, SPEC.width)
        sides = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
        lengths = torch.full((size,), frames), torch.full((size,), tokens)
        targets = torch.randint(1, VOCABULARY, (size, tokens))
        LOSSES[name](head, *sides, targets, *lengths).backward()

    step(2, 12, 8)
    head.zero_grad()
    times, start, work = [], time.process_time(), partial(step, utterances, FRAMES, TOKENS)
    megabytes = peak_megabytes(lambda: times.append(seconds(work, device)), device)
    is_serial = device.type == "cpu" and torch.get_num_threads() == 1
    return time.process_time() - start if is_serial else times[0], megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="LOSS", help=", ".join(LOSSES))
    parser.add_argument(
        "--utterances", type=int, default=3, help="transformers takes 2 GB for each"
    )
    arguments = parser.parse_args()
    known = [name for name in LOSSES if name != "transformers" or find_spec(name)]
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no loss is named {unknown.pop()}; choose from {', '.join(known)}")
    print(f"{arguments.utterances} utterances of 15 s in fp32: {describe(default_device())}\n")
    print("| Loss | Seconds | Peak, MB |\n|---|--:|--:|")
    for name in arguments.names or known:
        taken, megabytes = in_new_process(measure, name, arguments.utterances)
        print(f"| {name} | {taken:.3g} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
