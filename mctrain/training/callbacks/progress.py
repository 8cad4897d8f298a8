"""Shows a run in the terminal: a progress bar, and a line for each validation."""

import time
from collections.abc import Mapping
from typing import Any, SupportsFloat

import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from mctrain.features import FRAMES_PER_SECOND
from mctrain.terminal import console, say
from mctrain.training.module import MultiCorpusModule
from mctrain.training.monitor import VALID

_QUIET_SECONDS = 60  # a log file gets a line at least this often
_REFRESH_SECONDS = 0.5
_SPEED = {
    "train/audio_seconds_per_second": "{:,.0f} audio s/s",
    "train/data_wait_share": "data wait {:.0%}",
    "train/grad_norm": "grad norm {:.2g}",
    "train/peak_gigabytes": "{:.1f} GB",
}
Figures = Mapping[str, SupportsFloat]


class ProgressDisplay(pl.Callback):
    """On the first rank. Without `bar`, or without a terminal, it prints a line now and then."""

    def __init__(self, bar: bool = True) -> None:
        self.bar = bar
        self._progress: Progress | None = None

    def on_train_start(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        self._started = self._shown_at = time.monotonic()
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, EarlyStopping):
                callback.stopping_reason_message = None  # a resumed run has restored its last
        if trainer.is_global_zero and (fast_path := module.fast_path):
            seconds, compiled = fast_path.packer.length / FRAMES_PER_SECOND, fast_path.is_compiled
            say(
                f"Fast path: {seconds:g} s packed, {'compiled, ' if compiled else ''}as CUDA graphs"
            )
        if self.bar and console.is_terminal and trainer.is_global_zero:
            self._progress = Progress(
                BarColumn(bar_width=10),
                TaskProgressColumn(),
                TimeRemainingColumn(),
                TextColumn("{task.description}", markup=False),
                console=console,
                transient=True,
                refresh_per_second=1 / _REFRESH_SECONDS,
                speed_estimate_period=120,
            )
            self._task = self._progress.add_task("", total=1)
            self._progress.start()

    def on_train_batch_end(self, trainer: pl.Trainer, module: MultiCorpusModule, *_: Any) -> None:
        now = time.monotonic()
        if now - self._shown_at < (_REFRESH_SECONDS if self._progress else _QUIET_SECONDS):
            return
        self._shown_at, figures = now, trainer.callback_metrics
        losses = _by_corpus(figures, "loss", "train/loss/", "{:.3f}")
        no_path = _by_corpus(figures, "  rows with no path", "train/skipped/", "{:.0f}")
        speed = ", ".join(
            s.format(float(figures[tag])) for tag, s in _SPEED.items() if tag in figures
        )
        if self._progress:
            place = f"step {trainer.global_step}, epoch {module.run_length.epoch:.1f}"
            status = f"{place}  {losses}{no_path}\n{speed}"
            self._progress.update(self._task, completed=module.run_done, description=status)
        elif trainer.is_global_zero:
            minutes = (now - self._started) / 60
            say(f"step {trainer.global_step:>6} {minutes:6.1f} min  {losses}{no_path}  {speed}")

    def on_validation_end(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            minutes = (time.monotonic() - self._started) / 60
            say_validation(trainer, VALID, trainer.callback_metrics, f"{minutes:6.1f} min")

    def on_train_end(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        self._close_bar()
        for callback in trainer.callbacks if trainer.is_global_zero else ():  # type: ignore[attr-defined]
            if isinstance(callback, EarlyStopping) and (reason := callback.stopping_reason_message):
                say(f"EarlyStopping: {reason.removesuffix(' Signaling Trainer to stop.')}")

    def on_exception(self, *_: Any) -> None:
        self._close_bar()

    def _close_bar(self) -> None:
        if self._progress:
            self._progress.stop()
            self._progress = None


def say_validation(trainer: pl.Trainer, stage: str, figures: Figures, clock: str = "") -> None:
    """Print, on the first rank, the losses and WERs that `figures` has under `stage`."""
    label = "validation loss" if stage == VALID else f"{stage} weights' loss"
    losses = _by_corpus(figures, label, f"{stage}/loss/", "{:.3f}")
    wers = _by_corpus(figures, "WER", f"{stage}/wer/", "{:.1f}%")
    if trainer.is_global_zero:
        say(f"step {trainer.global_step:>6} {clock:>10}  {losses}  {wers}")


def _by_corpus(figures: Figures, label: str, prefix: str, style: str) -> str:
    parts = [
        f"{tag.removeprefix(prefix)} {style.format(float(value))}"
        for tag, value in figures.items()
        if tag.startswith(prefix)
    ]
    return f"{label}: {', '.join(parts)}" if parts else ""
