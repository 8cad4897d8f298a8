"""The wall time of each command, on a small corpus and on one ten times as large.

python -m benchmarks.commands MODEL HEAD; docs/speed.md has the method.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness.speech import as_wav, librispeech

SIZES = 50, 500


def timed(*arguments: object) -> float:
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def on_corpus(model: str, head: str, table: Path) -> dict[str, list[object]]:
    out, corpus = table.parent / "out", f"corpora.x.train={table}"
    return {
        "import": ["import", table, out / "cuts.jsonl.gz"],
        "check": ["check", corpus],
        "plan": ["plan", corpus],
        "train, 1 step": ["train", corpus, "trainer.max_steps=1", f"run_dir={out}/run"],
        "eval": ["eval", model, "--head", head, "--data", table, "--out", out],
        "transcribe": ["transcribe", model, "--head", head, table.parent],
        "align": [
            "align",
            model,
            "--head",
            head,
            table,
            "--out",
            out,
            "--format=jsonl",
            "--format=textgrid",
        ],
    }


def main() -> None:
    model, head = sys.argv[1:]
    with TemporaryDirectory() as name:
        tables = [as_wav(librispeech(), Path(name, str(size)), size) for size in SIZES]
        os.environ["MCTRAIN_CACHE"] = f"{name}/cache"
        print(f"| Command | {SIZES[0]} files, s | {SIZES[1]} files, s |\n|---|--:|--:|")
        commands = [on_corpus(model, head, table) for table in tables]
        for label in commands[0]:
            print(
                f"| `{label}` |",
                *(f"{timed('-m', 'mctrain', *own[label]):.1f} |" for own in commands),
                flush=True,
            )
        baseline = min(timed("-c", "import torch") for _ in range(3))
        print(f"\n| Command | s | Times `import torch` ({baseline:.2f} s) |\n|---|--:|--:|")
        for label, arguments in {
            "--help": ["--help"],
            "transcribe, 1 file": [
                "transcribe",
                model,
                "--head",
                head,
                tables[0].with_name("0.wav"),
            ],
            "average, 3 checkpoints": [
                "average",
                model,
                model,
                model,
                "--out",
                f"{name}/mean.ckpt",
            ],
            "export": ["export", model, "--head", head, "--out", name],
            "report": ["report", model, "--out", f"{name}/report.html"],
        }.items():
            seconds = timed("-m", "mctrain", *arguments)
            print(f"| `{label}` | {seconds:.2f} | {seconds / baseline:.2f} |", flush=True)


if __name__ == "__main__":
    main()
