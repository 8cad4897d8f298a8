"""Prints the table of docs/study.md, and draws its curves.

python recipes/an4_fsdd_study/summarize.py runs/study curves.svg
"""

import sys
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


def main() -> None:
    names = dict.fromkeys(name for own in QUESTIONS.values() for name in own)
    folders = (Path(sys.argv[1], name) for name in names)
    sweeps = {folder.name: read_runs([folder]) for folder in folders if folder.exists()}
    questions = {title: own for title, own in QUESTIONS.items() if set(own[1:]) & sweeps.keys()}
    print(
        "| Sweep | Padding, % | Audio s a second | AN4 WER, % | FSDD WER, % |\n|---"
        + "|--:" * 4
        + "|"
    )
    for name, runs in sweeps.items():
        padding = 100 * np.mean([run.mean("mix/padding") for run in runs])
        wers = [
            spread([r.results[c]["wer"] for r in runs], 1) if is_trained(runs, c) else ""
            for c in CORPORA
        ]
        print(
            f"| `{name}` | {padding:.1f} | {spread(list(map(speed, runs)), 0)} | "
            f"{' | '.join(wers)} |"
        )
    rcParams["svg.fonttype"] = "none"
    figure = Figure((2 + 2.7 * len(questions), 5.5), layout="constrained")
    grid = figure.subplots(2, len(questions), sharex=True, sharey="row", squeeze=False)
    for row, corpus in zip(grid, CORPORA, strict=True):
        for axes, (question, own) in zip(row, questions.items(), strict=True):
            for name in (
                name for name in own if name in sweeps and is_trained(sweeps[name], corpus)
            ):
                curves, color = (
                    np.array([curve(run, corpus) for run in sweeps[name]]),
                    f"C{list(names).index(name)}",
                )
                axes.plot(EPOCHS, curves.mean(axis=0), label=name, color=color)
                axes.fill_between(
                    EPOCHS, curves.min(axis=0), curves.max(axis=0), color=color, alpha=0.15, lw=0
                )
            axes.set(
                title=f"{question}: {corpus}",
                xlabel="epochs",
                ylabel="validation WER, %",
            )
            axes.label_outer()
            axes.legend()
    figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
