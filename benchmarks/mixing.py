"""The planner beside lhotse's mux, zip and round-robin samplers, on the same manifests.

python -m benchmarks.mixing; docs/mixing.md has the method.
"""

import gzip
import multiprocessing
import re
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import soundfile
import torch
from lhotse import CutSet
from lhotse.dataset import DynamicBucketingSampler, RoundRobinSampler, ZipSampler

from benchmarks.harness.meters import in_new_process, peak_megabytes, seconds
from mctrain.config.compose import load_config
from mctrain.data.corpus import Corpus
from mctrain.data.readers.clips import describe_recording
from mctrain.data.readers.entry import segment_entry
from mctrain.data.samplers import PlanSampler
from mctrain.data.source import source_list
from mctrain.data.streaming import StreamSampler
from mctrain.mixing.planner import Planner
from mctrain.mixing.pool import Columns, Pool
from mctrain.prepare.setup import Setup
from mctrain.training.datamodule import MixDataModule

CPU = torch.device("cpu")
CUTS, MAX_SECONDS, WORDS_PER_SECOND = 200_000, 600, 2.7


def durations(cuts: int) -> dict[str, np.ndarray]:
    """Like LibriSpeech's, of mean 12.5 s, and like GigaSpeech's, of mean 4.3 s."""
    rng = np.random.default_rng(0)
    return {
        "long": rng.normal(12.5, 3.5, cuts * 3 // 10).clip(1, 25).round(2),
        "short": rng.gamma(2.5, 1.72, cuts * 7 // 10).clip(0.5, 20).round(2),
    }


def write_manifests(folder: Path, cuts: int) -> None:
    """Cuts of one noise file, with words drawn by Zipf's law from 50,000 made-up ones."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    soundfile.write(folder / "noise.wav", rng.uniform(-0.1, 0.1, 25 * 16000), 16000)
    recording = describe_recording(folder / "noise.wav", "noise")
    letters = list("EEEETTTAAAOOIINNSSHHRRDLUCMWFGYPBVK")
    words = ["".join(rng.choice(letters, 2 + int(np.log(n + 1) * 0.6))) for n in range(50_000)]
    for name, lengths in durations(cuts).items():
        with gzip.open(folder / f"{name}.jsonl.gz", "wb", compresslevel=1) as file:
            for number, length in enumerate(lengths.tolist()):
                ranks = (len(words) ** rng.random(1 + int(length * WORDS_PER_SECOND))).astype(int)
                text = " ".join(map(words.__getitem__, ranks.tolist()))
                span = {"id": f"{name}-{number}", "start": 0, "duration": length}
                file.write(segment_entry(recording, {**span, "text": text}).cut + b"\n")


def configure(folder: Path, *overrides: str) -> Any:
    corpora = [f"corpora.{n}={{train:'{folder}/{n}.jsonl.gz',weight:1}}" for n in ("long", "short")]
    settings = [f"batch.max_seconds={MAX_SECONDS}", f"data.cache_dir={folder}/cache"]
    return load_config([*corpora, *settings, *overrides])


def lhotse_sampler(folder: Path, kind: str) -> Any:
    long, short = (CutSet.from_file(folder / f"{name}.jsonl.gz") for name in ("long", "short"))
    bucketing = partial(DynamicBucketingSampler, num_buckets=30, shuffle=True)
    if kind == "mux":
        return bucketing(CutSet.mux(long, short), max_duration=MAX_SECONDS)
    if kind == "zip":
        return ZipSampler(*(bucketing(c, max_duration=MAX_SECONDS / 2) for c in (long, short)))
    return RoundRobinSampler(*(bucketing(c, max_duration=MAX_SECONDS) for c in (long, short)))


def our_epoch(config: Any, first_step: int = 0) -> Iterable[list]:
    """From an index on disk, as a new process would start."""
    setup = Setup.prepare(config)
    kind = PlanSampler if config.mix.sampler == "plan" else StreamSampler
    for request in kind(setup.corpora, setup.planner).epoch(0, first_step):
        yield [utterance.cut for utterance in request.utterances]


def measure_epoch(label: str, start: Callable[[], Iterable]) -> int:
    """Print a row of the table, and return the number of steps."""
    began, rows = time.perf_counter(), []
    for cuts in start():
        lengths = [cut.duration for cut in cuts]
        long = sum(cut.duration for cut in cuts if cut.id.startswith("long"))
        rows.append((len(lengths), sum(lengths), len(lengths) * max(lengths), long))
    elapsed = time.perf_counter() - began
    count, audio, padded, long = np.array(rows).T
    tenths = zip(np.array_split(long, 10), np.array_split(audio, 10), strict=True)
    error = max(abs(part.sum() / whole.sum() - 0.5) for part, whole in tenths)
    print(
        f"| {label} | {100 * error:.1f} | {1 - audio.sum() / padded.sum():.1%} "
        f"| {padded.max():,.0f} | {count.sum() / elapsed:,.0f} |"
    )
    return len(rows)


def compare_samplers(folder: Path) -> None:
    config = configure(folder, "augment.speeds=[1]")
    Setup.prepare(config)
    print("| Sampler | Worst tenth's share error, points | Padding | Largest batch, s | Cuts/s |")
    print("|---" + "|--:" * 4 + "|")
    steps = measure_epoch("mctrain", partial(our_epoch, config))
    streaming = configure(folder, "augment.speeds=[1]", "mix.sampler=mux")
    measure_epoch("mctrain, `mix.sampler=mux`", partial(our_epoch, streaming))
    theirs = {
        kind: measure_epoch(f"lhotse {kind}", partial(lhotse_sampler, folder, kind))
        for kind in ("mux", "zip", "round robin")
    }
    ours = [
        min(seconds(lambda s=step: next(iter(our_epoch(config, s))), CPU) for _ in range(5))
        for step in (0, steps * 9 // 10)
    ]
    stopped = lhotse_sampler(folder, "mux")
    for _ in islice(stopped, theirs["mux"] * 9 // 10):
        pass

    def resume() -> None:
        resumed = lhotse_sampler(folder, "mux")
        resumed.load_state_dict(stopped.state_dict())
        next(iter(resumed))

    print(f"\nFirst batch: {ours[0]:.3f} s at the start, {ours[1]:.3f} s resuming at 90%", end="")
    print(f" (lhotse mux: {seconds(resume, CPU):.1f} s).")


def time_and_memory(label: str, cuts: int, work: Callable[[], object]) -> None:
    elapsed = []
    megabytes = peak_megabytes(lambda: elapsed.append(seconds(work, CPU)), CPU)
    print(
        f"{label} {cuts:,} cuts: {elapsed[0]:.2f} s, {cuts / elapsed[0]:,.0f} cuts/s, "
        f"{megabytes:,.0f} MB."
    )


def measure_indexing(folder: Path, cuts: int) -> None:
    config = configure(folder)

    def index() -> None:
        for name, corpus in config.corpora.items():
            Corpus.open(name, source_list(corpus.train), config.data)

    time_and_memory("Indexing", cuts, index)
    time_and_memory(
        "Training tokenizers and counting tokens for", cuts, partial(Setup.prepare, config)
    )


def measure_planning(folder: Path, cuts: int) -> None:
    known = Setup.prepare(configure(folder)).planner
    columns = {
        name: Columns(lengths, *[(4 * lengths).astype(np.int32)] * 2, np.ones(len(lengths), bool))
        for name, lengths in durations(cuts).items()
    }

    def plan() -> None:
        pools = [
            Pool.screen(name, own, np.arange(len(own.seconds), dtype=np.int32), known.limits)
            for name, own in columns.items()
        ]
        Planner(pools, [1, 1], known.config, known.limits, seed=0).plan(epoch=7)

    time_and_memory("Filtering and planning", cuts, plan)


def measure_worker(folder: Path) -> None:
    config = configure(folder, "data.workers=1", "batch.max_seconds=100")
    loader = MixDataModule(config, Setup.prepare(config), 1).train_dataloader()
    for step, _ in enumerate(islice(loader, 1000), 1):
        if step in (100, 1000):
            usage = Path(f"/proc/{multiprocessing.active_children()[0].pid}/smaps_rollup")
            kilobytes = int(re.findall(r"Private_Dirty:\s*(\d+)", usage.read_text())[0])
            print(f"A loader worker's own memory at batch {step:,}: {kilobytes / 1000:.0f} MB.")


def main() -> None:
    torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch) / str(CUTS)
        for cuts in (CUTS, 10 * CUTS):
            write_manifests(Path(scratch) / str(cuts), cuts)
            in_new_process(measure_indexing, Path(scratch) / str(cuts), cuts)
        for cuts in (1_000_000, 10_000_000):
            in_new_process(measure_planning, folder, cuts)
        measure_worker(folder)
        print()
        compare_samplers(folder)


if __name__ == "__main__":
    main()
