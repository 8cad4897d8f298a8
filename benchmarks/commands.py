"""The wall time of each command and of each Python call, on a job and on one ten times as large.

python -m benchmarks.commands RUN_DIR HEAD; docs/speed.md has the method.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import mctrain
from benchmarks.harness.speech import as_wav, librispeech

Timings = Iterator[tuple[str, str, float]]  # what was timed, its size, and its seconds


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def python(*arguments: object) -> None:
    line = [sys.executable, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)


def command(*arguments: object) -> float:
    return timed(lambda: python("-m", "mctrain", *arguments))


def preparing(table: Path, size: str) -> Timings:
    """The first makes the index, and the second the tokenizer."""
    yield "`import`", size, command("import", table, table.with_name("cuts.jsonl.gz"))
    yield "`plan`", size, command("plan", f"corpora.x.train={table}")
    yield "`check`", size, command("check", f"corpora.x.train={table}")


def training(table: Path, valid: Path, encoder: str, sizes: list[str]) -> Timings:
    """The times are those of the run's own events and files."""
    folder, started = table.with_name("run"), time.time()
    data = f"corpora.x.train={table}", f"corpora.x.valid={valid}", f"encoder={encoder}"
    steps = "trainer={max_steps:10,val_check_interval:10,log_every_n_steps:1}"
    command("train", *data, steps, f"run_dir={folder}")
    logged: dict[str, list[float]] = {}
    for event in LegacyEventFileLoader(str(min(folder.glob("events.*")))).Load():
        for value in event.summary.value:
            logged.setdefault(value.tag, []).append(event.wall_time)
    stepped, validated = logged["train/epoch"], logged["valid/wer"][0]
    saved = (folder / "checkpoints/last.ckpt").stat().st_mtime
    seconds = stepped[0] - started, validated - stepped[-1], saved - validated
    labels = "`train`, to the end of its first step", "Validation", "Saving, the best and the last"
    yield from zip(labels, sizes, seconds, strict=True)
    yield "`export`", encoder, command("export", folder, "--out", folder / "onnx")


def decoding(run: str, head: str, table: Path, size: str) -> Timings:
    model, out = (run, "--head", head), ("--out", table.with_name("out"))
    yield "`eval`", size, command("eval", *model, "--data", table, *out)
    yield "`transcribe`", size, command("transcribe", *model, table.parent)
    formats = "--format=jsonl", "--format=textgrid"
    yield "`align`, with TextGrids", size, command("align", *model, table, *out, *formats)


def gathering(run: str, folder: Path, count: int) -> Timings:
    runs = [shutil.copytree(run, folder / str(number)) for number in range(count)]
    yield "`average`", f"{count} models", command("average", *runs, "--out", folder / "mean.ckpt")
    yield "`report`", f"{count} runs", command("report", *runs, "--out", folder / "report.html")


def calling(run: str, head: str, table: Path, joined: int) -> Timings:
    model, lines = mctrain.load(run), table.read_text().splitlines()
    names, texts = zip(*(line.split("\t") for line in lines), strict=True)
    paths, size = [table.with_name(name) for name in names], f"{len(names):,} files"
    model.transcribe(paths[0], head)  # which loads numba
    yield "`transcribe_all`", size, timed(lambda: list(model.transcribe_all(paths, head)))
    yield (
        "`transcribe`, one by one",
        size,
        timed(lambda: [model.transcribe(p, head) for p in paths]),
    )
    pairs = zip(paths, texts, strict=True)
    yield "`align`, one by one", size, timed(lambda: [model.align(*pair, head) for pair in pairs])
    samples = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in paths[:joined]])
    soundfile.write(whole := table.with_name("whole.flac"), samples, 16000)
    size, text = f"{len(samples) / 16000 / 60:.1f} min", " ".join(texts[:joined])
    yield "`transcribe`, one file", size, timed(lambda: model.transcribe(whole, head))
    yield "`align`, one file", size, timed(lambda: model.align(whole, text, head))


def commands(run: str, head: str, scratch: Path, scale: int, encoder: str) -> Timings:
    few, many = 50 * scale, 500 * scale
    test, train = (as_wav(librispeech(), scratch / f"{scale}/{n}", n) for n in (few, many))
    yield from preparing(train, f"{many:,} files")
    sizes = [f"{many:,} files, {encoder}", f"{few} files, {encoder}", encoder]
    yield from training(train, test, encoder, sizes)
    yield from decoding(run, head, test, f"{few} files")
    yield from gathering(run, scratch / f"{scale}/runs", 3 * scale)


def print_pairs(title: str, small: Timings, large: Timings) -> None:
    print(f"| {title} | Job | s | Ten times that | s |\n|---|---|--:|---|--:|")
    for (label, *first), (_, *second) in zip(list(small), large, strict=True):
        print("| {} | {} | {:.2f} | {} | {:.2f} |".format(label, *first, *second), flush=True)
    print()


def main() -> None:
    run, head = sys.argv[1:]
    with TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["MCTRAIN_CACHE"] = f"{name}/cache"
        jobs = (commands(run, head, scratch, *own) for own in ((1, "small"), (10, "medium")))
        print_pairs("Command", *jobs)
        small, large = scratch / "1/50/table.tsv", scratch / "10/500/table.tsv"
        print_pairs("`model.`", calling(run, head, small, 5), calling(run, head, large, 50))
        starts: dict[str, Callable[[], float]] = {
            "`import torch`": lambda: timed(lambda: python("-c", "import torch")),
            "`--help`": lambda: command("--help"),
            "`transcribe`, one short file": lambda: command(
                "transcribe", run, "--head", head, small.with_name("0.wav")
            ),
        }
        seconds = np.median([[start() for start in starts.values()] for _ in range(5)], axis=0)
        print("| Start | s | Ratio |\n|---|--:|--:|")
        for label, own in zip(starts, seconds, strict=True):
            print(f"| {label} | {own:.2f} | {own / seconds[0]:.2f} |")


if __name__ == "__main__":
    main()
