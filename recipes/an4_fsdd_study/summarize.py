"""Prints the table of docs/study.md, and draws its curves.

python recipes/an4_fsdd_study/summarize.py runs/study curves.svg
"""

import sys
from itertools import chain, product
from pathlib import Path

import numpy as np
from matplotlib import rcParams
from matplotlib.figure import Figure

from mctrain.reports.run_data import RunData, read_runs

QUESTIONS = {
    "Batches": ["mixed", "per_corpus", "mux", "zip"],
    "Heads": ["mixed", "shared_head"],
    "Corpora": ["mixed", "an4_alone", "fsdd_alone"],
}
CORPORA, EPOCHS = ("an4", "fsdd"), np.linspace(1.6, 6, 12)
Sweeps = dict[str, list[RunData]]


def spread(values: list[float], digits: int) -> str:
    return "{:.{n}f} ({:.{n}f} to {:.{n}f})".format(
        np.mean(values), min(values), max(values), n=digits
    )


def is_trained(runs: list[RunData], corpus: str) -> bool:
    return runs[0].settings[f"corpora.{corpus}.weight"] > 0


def speed(run: RunData) -> float:
    """Audio seconds a second, from the median step."""
    steps = run.curves["train/step_seconds"]
    seconds = 3600 * run.settings["mix.epoch_hours"] * run.settings["trainer.max_epochs"]
    return seconds / max(steps) / float(np.median(list(steps.values())))


def curve(run: RunData, corpus: str) -> np.ndarray:
    wers, epochs = run.curves[f"valid/wer/{corpus}"], run.curves["train/epoch"]
    when = np.interp(list(wers), list(epochs), list(epochs.values()))
    return np.interp(EPOCHS, when, list(wers.values()))


def print_table(sweeps: Sweeps) -> None:
    print("| Sweep | Steps | Padding, % | Audio s a second | AN4 WER, % | FSDD WER, % |")
    print("|---" + "|--:" * 5 + "|")
    for name, runs in sweeps.items():
        steps = np.mean([max(run.curves["train/step_seconds"]) for run in runs])
        padding = 100 * np.mean([run.mean("mix/padding") for run in runs])
        cells = [f"`{name}`", f"{steps:,.0f}", f"{padding:.1f}", spread(list(map(speed, runs)), 0)]
        for corpus in CORPORA:
            wers = [run.results[corpus]["wer"] for run in runs]
            cells.append(spread(wers, 1) if is_trained(runs, corpus) else "")
        print(f"| {' | '.join(cells)} |")


def draw_curves(sweeps: Sweeps, path: str) -> None:
    rcParams["svg.fonttype"] = "none"
    figure = Figure((10, 5.5), layout="constrained")
    grid = figure.subplots(len(CORPORA), len(QUESTIONS), sharex=True, sharey="row")
    for axes, (corpus, question) in zip(grid.flat, product(CORPORA, QUESTIONS), strict=True):
        for name in QUESTIONS[question]:
            if is_trained(sweeps[name], corpus):
                curves = np.array([curve(run, corpus) for run in sweeps[name]])
                color = f"C{list(sweeps).index(name)}"
                axes.plot(EPOCHS, curves.mean(axis=0), label=name, color=color)
                axes.fill_between(
                    EPOCHS, curves.min(0), curves.max(0), color=color, alpha=0.15, lw=0
                )
        axes.set(title=f"{question}: {corpus}", xlabel="epochs", ylabel="validation WER, %")
        axes.label_outer()
        axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    folder, picture = sys.argv[1:]
    names = dict.fromkeys(chain(*QUESTIONS.values()))
    sweeps = {name: read_runs([Path(folder, name)]) for name in names}
    print_table(sweeps)
    draw_curves(sweeps, picture)


if __name__ == "__main__":
    main()
