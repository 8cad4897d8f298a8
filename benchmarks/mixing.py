"""The planner beside lhotse's mux, zip and round-robin samplers, on the same manifests.

python -m benchmarks.mixing; docs/mixing.md has the method.
"""

import gzip
import multiprocessing
import re
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pytorch_lightning as pl
import soundfile
import torch
from lhotse import CutSet
from lhotse.dataset import DynamicBucketingSampler, RoundRobinSampler, ZipSampler

from benchmarks.harness.large_corpora import GeneratedIndex, write_columns, write_listings
from benchmarks.harness.meters import in_new_process, peak_megabytes, seconds
from mctrain.config.compose import load_config
from mctrain.data.corpus import Corpus
from mctrain.data.readers.clips import describe_recording
from mctrain.data.readers.entry import segment_entry
from mctrain.data.samplers import PlanSampler
from mctrain.data.source import source_list
from mctrain.data.streaming import StreamSampler
from mctrain.mixing.limits import FRAMES_PER_SECOND
from mctrain.prepare.setup import Setup
from mctrain.training.datamodule import MixDataModule

CPU = torch.device("cpu")
CUTS, MAX_SECONDS, WORDS_PER_SECOND = 200_000, 600, 2.7
MANY_CUTS = 100_000_000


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


def measure_epoch(label: str, start: Callable[[], Iterable], packed_frames: int = 0) -> int:
    """Print a row of the table, and return the number of steps."""
    began, rows = time.process_time(), []
    for cuts in start():
        lengths = [cut.duration for cut in cuts]
        long = sum(cut.duration for cut in cuts if cut.id.startswith("long"))
        rows.append((len(lengths), sum(lengths), len(lengths) * max(lengths), long))
    elapsed = time.process_time() - began
    count, audio, padded, long = np.array(rows).T
    tenths = zip(np.array_split(long, 10), np.array_split(audio, 10), strict=True)
    error = max(abs(part.sum() / whole.sum() - 0.5) for part, whole in tenths)
    packed = len(rows) * packed_frames / FRAMES_PER_SECOND
    fill = f"{audio.sum() / packed:.1%}" if packed else ""
    print(
        f"| {label} | {100 * error:.1f} | {1 - audio.sum() / padded.sum():.1%} "
        f"| {padded.max():,.0f} | {fill} | {count.sum() / elapsed:,.0f} |"
    )
    return len(rows)


def compare_samplers(folder: Path) -> None:
    config = configure(folder, "augment.speeds=[1]")
    planner = Setup.prepare(config).planner
    print("| Sampler | Share error | Padding | Largest batch, s | Packed fill | Cuts/s |")
    print("|---" + "|--:" * 5 + "|")
    steps = measure_epoch("mctrain", partial(our_epoch, config), planner.packed_frames)
    streaming = configure(folder, "augment.speeds=[1]", "mix.sampler=mux")
    packed_frames = Setup.prepare(streaming).planner.packed_frames
    measure_epoch("mctrain, `mix.sampler=mux`", partial(our_epoch, streaming), packed_frames)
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


def measure_start(label: str, source: Path) -> None:
    """Of a new process, with its imports, up to the first batch's cuts."""
    config = load_config([f"corpora.a.train={source}", f"data.cache_dir={source.parent}/cache"])
    next(iter(our_epoch(config)))
    print(f"{label}: {time.process_time():.1f} CPU s, {memory('VmHWM'):,.0f} MB at the peak.")


def memory(field: str) -> float:
    """In MB. RssAnon is a process's own, without the mapped files that all ranks share."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def measure_scale(folder: Path, cuts: int, resumed_share: float) -> None:
    """A rank's start, on generated columns in place of those of `folder`'s indexes."""
    config, peak, is_done = configure(folder), 0.0, threading.Event()
    opened = {
        name: Corpus.of(name, [GeneratedIndex(folder / str(cuts) / name, corpus, config)])
        for name, corpus in config.corpora.items()
    }

    def watch() -> None:
        nonlocal peak
        while not is_done.wait(0.01):
            peak = max(peak, memory("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    setup = Setup.prepare(config, opened=opened)
    step = int(resumed_share * sum(pool.seconds for pool in setup.pools) / MAX_SECONDS)
    for corpus in setup.corpora:  # as for the statistics of a new model's input
        corpus.sample(100)
    next(PlanSampler(setup.corpora, setup.planner).epoch(0, step))
    is_done.set()
    print(
        f"{cuts:,} cuts, from {resumed_share:.0%} of the epoch: {time.process_time():.1f} CPU s to "
        f"the first batch, and {peak:,.0f} MB of the rank's own."
    )


def measure_worker(folder: Path) -> None:
    data = MixDataModule(configure(folder, "data.workers=1", "batch.max_seconds=100"))
    data.trainer = pl.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
    loader = data.train_dataloader()
    for step, _ in enumerate(islice(loader, 1000), 1):
        if step in (100, 1000):
            usage = Path(f"/proc/{multiprocessing.active_children()[0].pid}/smaps_rollup")
            kilobytes = int(re.findall(r"Private_Dirty:\s*(\d+)", usage.read_text())[0])
            print(f"A loader worker's own memory at batch {step:,}: {kilobytes / 1000:.0f} MB.")


def main() -> None:
    torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch) / str(CUTS)
        write_manifests(folder, CUTS)
        in_new_process(measure_indexing, folder, CUTS)
        for label, source in write_listings(Path(scratch, "listings"), 1_000_000).items():
            for start in ("first", "second"):
                in_new_process(measure_start, f"{label}, {start} start", source)
        for name, lengths in durations(MANY_CUTS // 100).items():
            write_columns(folder / str(MANY_CUTS) / name, lengths, 100)
        for share in (0, 0.9):
            in_new_process(measure_scale, folder, MANY_CUTS, share)
        measure_worker(folder)
        print()
        compare_samplers(folder)


if __name__ == "__main__":
    main()
