"""Prints the table of docs/ctc-and-mmi.md from the folder of its sweep.

python -m recipes.an4_fsdd.topology_table runs/topologies
"""

import json
import sys
from pathlib import Path
from statistics import median

import torch

import mctrain
from benchmarks.harness.meters import in_new_process, peak_megabytes
from mctrain.config.heads import HeadConfig, MmiConfig
from mctrain.config.loss import LossConfig
from mctrain.migrations import read_metrics
from mctrain.models.objective import Rows
from mctrain.training.objectives import HeadRows, Step, head_terms

ROWS, FRAMES, TOKENS = 200, 75, 7  # 600 s of utterances like AN4's


def loss_megabytes(run: Path) -> float:
    network = mctrain.load(run).network
    head, settings = network.head("an4"), HeadConfig(mmi=MmiConfig(warmup_steps=0))

    def step(size: int) -> None:
        encoded = torch.randn(size, FRAMES, network.encoder.width, requires_grad=True)
        targets = torch.randint(2, head.tokenizer.size, (size, TOKENS))
        rows = Rows(
            encoded,
            torch.full((size,), FRAMES),
            torch.ones(size, 1),
            targets,
            torch.full((size,), TOKENS),
        )
        terms = head_terms({"an4": HeadRows(head, settings, rows)}, Step(0, LossConfig()))
        terms["an4"][0].losses.sum().backward()

    step(1)  # loads the kernels and builds the graphs
    return peak_megabytes(lambda: step(ROWS), torch.device("cpu"))


def table_row(run: Path) -> str:
    output = mctrain.load(run).network.head("an4").output()
    graph = (output.denominator.trellis if output.denominator else output.topology_trellis).graph
    steps = list(read_metrics(run)["train/step_seconds"].values())
    results = json.loads((run / "results.json").read_text())["corpora"]
    cells = [
        "LF-MMI" if output.denominator else "CTC",
        f"`{output.topology}`",
        f"{graph.states:,}",
        f"{graph.arcs:,}",
        f"{in_new_process(loss_megabytes, run):.0f}",
        f"{1000 * median(steps[len(steps) // 2 :]):.0f}",
        *(f"{results[corpus]['wer']:.1f}" for corpus in ("an4", "fsdd")),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    print("| Loss | Topology | States | Arcs | Memory, MB | Step, ms | AN4 WER | FSDD WER |")
    print("|---|---" + "|--:" * 6 + "|")
    runs = (path.parent for path in Path(sys.argv[1]).glob("*/results.json"))
    for run in sorted(runs, key=lambda path: int(path.name)):
        print(table_row(run))


if __name__ == "__main__":
    main()
