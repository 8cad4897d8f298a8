"""Audio seconds a second of real training, beside a trainer of stock parts.

python -m benchmarks.throughput [OVERRIDES]; docs/speed.md has the method.
"""

import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import mctrain
from benchmarks.harness.meters import default_device, describe
from benchmarks.harness.plain_trainer import plain_steps
from benchmarks.harness.speech import LIBRISPEECH, librispeech
from benchmarks.harness.training import StepTimer
from mctrain.data.export_cuts import write_cuts

WARM_UP, STEPS, PLAIN_STEPS = 5, 25, 6


def ours(overrides: list[str]) -> tuple[float, float]:
    """Audio seconds a second, and the share of the time that is spent waiting for batches."""
    config = mctrain.load_config([*overrides, f"trainer.max_steps={WARM_UP + STEPS + 1}"])
    mctrain.train(config, [timer := StepTimer(WARM_UP, STEPS)])
    return timer.audio_seconds / timer.seconds, timer.wait_seconds / timer.seconds


def main() -> None:
    corpus, device = librispeech(), default_device()
    with TemporaryDirectory() as folder:
        overrides = [f"corpora.libri.train={LIBRISPEECH}", *sys.argv[1:]]
        results = [ours([*overrides, f"data.workers={n}", f"run_dir={folder}/{n}"]) for n in (0, 1)]
        config = mctrain.load_config(overrides)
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
    print("| Workers | Audio s a second | Stock parts | Ratio | Waiting for batches |")
    print("|--:" * 5 + "|")
    for workers, (rate, waiting) in enumerate(results):
        print(f"| {workers} | {rate:,.0f} | {plain:,.0f} | {rate / plain:.1f} | {waiting:.1%} |")


if __name__ == "__main__":
    main()
