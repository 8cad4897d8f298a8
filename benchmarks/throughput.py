"""Audio seconds a second of real training, beside a trainer of stock parts.

python -m benchmarks.throughput [OVERRIDES]; docs/speed.md has the method.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from mctrain.training.muon import MuonAdamW

import mctrain
from benchmarks.harness.meters import default_device, describe
from benchmarks.harness.plain_trainer import plain_steps
from benchmarks.harness.speech import LIBRISPEECH, librispeech
from mctrain.cli.launch import run_one
from mctrain.config.compose import load_config
from mctrain.data.export_cuts import write_cuts
from mctrain.training.module import MultiCorpusModule

WARM_UP, STEPS, PLAIN_STEPS = 5, 25, 6


def ours(overrides: list[str]) -> tuple[float, float]:
    """Audio seconds a second, and the share of a step that is outside the model and optimiser."""
    device, sums, starts = default_device(), Counter[str](), []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **options)
            torch.get_device_module(device).synchronize()
            sums["work"] += (time.perf_counter() - start) * (
                WARM_UP < len(starts) <= WARM_UP + STEPS
            )
            return result

        return call

    def note_start(module: MultiCorpusModule, batch: Any, batch_idx: int) -> None:
        starts.append(time.perf_counter())
        sums["audio"] += sum(batch.seconds) * (WARM_UP < len(starts) <= WARM_UP + STEPS)

    work = [(MultiCorpusModule, name) for name in ("training_step", "backward", "clip_gradients")]
    with ExitStack() as patches:
        for owner, name in [*work, (MuonAdamW, "update")]:
            patches.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        patches.enter_context(patch.object(MultiCorpusModule, "on_train_batch_start", note_start))
        run_one([*overrides, f"trainer.max_steps={WARM_UP + STEPS + 1}"], None)
    elapsed = starts[-1] - starts[WARM_UP]
    return sums["audio"] / elapsed, 1 - sums["work"] / elapsed


def main() -> None:
    corpus, device = librispeech(), default_device()
    with TemporaryDirectory() as folder:
        overrides = [f"corpora.libri.train={LIBRISPEECH}", *sys.argv[1:]]
        results = [ours([*overrides, f"data.workers={n}", f"run_dir={folder}/{n}"]) for n in (0, 1)]
        config = load_config(overrides)
        tokenizer = mctrain.load(f"{folder}/0").network.head(None).tokenizer
        write_cuts(corpus, manifest := Path(folder, "cuts.jsonl"), None, features=False)
        steps = plain_steps(manifest, config.encoder, tokenizer, config.batch.max_seconds, device)
        list(islice(steps, 2))
        start = time.perf_counter()
        plain = sum(islice(steps, PLAIN_STEPS)) / (time.perf_counter() - start)
    print(
        f"Training: {describe(device)}, V={tokenizer.size}, batches of "
        f"{config.batch.max_seconds:.0f} s\n"
    )
    print("| Workers | Audio s a second | Stock parts | Ratio | Data and framework |")
    print("|--:" * 5 + "|")
    for workers, (rate, overhead) in enumerate(results):
        print(f"| {workers} | {rate:,.0f} | {plain:,.0f} | {rate / plain:.1f} | {overhead:.1%} |")


if __name__ == "__main__":
    main()
