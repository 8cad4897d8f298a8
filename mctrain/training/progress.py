"""Shows a run in the terminal: a progress bar, and a line for each validation."""

import time
from typing import Any

import pytorch_lightning as pl
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from mctrain.terminal import console, say
from mctrain.training.metrics import VALID, Metrics

_QUIET_SECONDS = 60  # a log file gets a line at least this often


class ProgressDisplay(pl.Callback):
    def __init__(self, metrics: Metrics, bar: bool) -> None:
        self.metrics = metrics
        self.progress = Progress(
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=120,
        )
        self.task = self.progress.add_task("", total=1)
        self.has_bar = bar and console.is_terminal
        self.started = self.last_line = time.monotonic()

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        if self.has_bar and trainer.is_global_zero:
            self.progress.start()

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        losses = self._figures("loss", "train/loss/", "{:.3f}")
        if self.has_bar:
            status = (
                f"step {trainer.global_step}, epoch {self.metrics.schedule.epoch:.1f}  {losses}"
            )
            done = self.metrics.schedule.run_done
            self.progress.update(self.task, completed=done, description=status)
        elif time.monotonic() - self.last_line > _QUIET_SECONDS:
            self._line(trainer, losses)

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        stage = self.metrics.stage
        label = "validation loss" if stage == VALID else f"{stage} weights' loss"
        losses = self._figures(label, f"{stage}/loss/", "{:.3f}")
        self._line(trainer, f"{losses}  {self._figures('WER', f'{stage}/wer/', '{:.1f}%')}")

    def on_train_end(self, *_: Any) -> None:
        if self.progress.live.is_started:
            self.progress.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def _figures(self, label: str, prefix: str, style: str) -> str:
        figures = [
            f"{tag.removeprefix(prefix)} {style.format(value)}"
            for tag, value in self.metrics.latest.items()
            if tag.startswith(prefix)
        ]
        return f"{label}: {', '.join(figures)}" if figures else ""

    def _line(self, trainer: pl.Trainer, text: str) -> None:
        self.last_line = time.monotonic()
        minutes = (self.last_line - self.started) / 60
        skipped = self._figures("  rows with no path", "train/skipped/", "{:.0f}")
        if trainer.is_global_zero:
            say(f"step {trainer.global_step:>6} {minutes:6.1f} min  {text}{skipped}")
