"""Saves the last state of a run, from which it resumes, and its best few models."""

import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch

from mctrain.errors import UserError
from mctrain.run_files import CHECKPOINTS, LAST
from mctrain.training.callbacks.progress import say_validation
from mctrain.training.distributed import LaggedMax, from_all_ranks
from mctrain.training.lightning_internals import (
    leave_out_lightnings_handler,
    stop_polling_for_sigterm,
)
from mctrain.training.module import MultiCorpusModule
from mctrain.training.monitor import VALID
from mctrain.training.run_folder import best_checkpoints, best_name
from mctrain.training.signals import Stopped, StopSignals


class Checkpoints(pl.Callback):
    """Also saves at a stop signal, and then raises `Stopped`.

    A save that is due is made just before the next batch. That is after the step's validation,
    which a resumed run would pass over.

    Args:
        folder: The run folder.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._signals = StopSignals()
        self._saves = self._stop_signal = 0
        self._is_due = False

    def on_fit_start(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        """Until training starts there is nothing to save, and a signal has its usual effect."""
        leave_out_lightnings_handler(trainer)
        stop_polling_for_sigterm(trainer)

    def on_train_start(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        self._agree, self._saved_at = LaggedMax(trainer), time.monotonic()
        self._signals.install()
        can_validate = trainer.enable_validation and module.data.validation
        if module.config.init_from and not trainer.global_step and can_validate:
            say_validation(trainer, VALID, module.validate_now())  # training may only make it worse
            self._rank(trainer, module)

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: MultiCorpusModule, batch: Any, batch_idx: int
    ) -> None:
        if self._is_due and module.is_between_steps:
            self._save(trainer, module)
        self._stop_if_asked()

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: MultiCorpusModule, outputs: Any, batch: Any, index: int
    ) -> None:
        if not module.is_between_steps:
            return
        steps, minutes = (config := module.config.checkpoints).every_steps, config.every_minutes
        is_late = bool(minutes and time.monotonic() - self._saved_at > 60 * minutes)
        # The answer lags, so a rank that is late says which save it is waiting for.
        received, wanted = self._agree(self._signals.received, self._saves + 1 if is_late else 0)
        self._is_due |= wanted > self._saves or bool(steps and trainer.global_step % steps == 0)
        if received:  # at once, in case a validation outlasts the time that is left
            self._stop_signal = int(received)
            self._save(trainer, module)

    def on_validation_end(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._rank(trainer, module)
            if module.is_between_steps:
                self._ask_all_ranks(trainer)
            self._is_due |= bool(self._stop_signal)

    def on_train_end(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        self._save(trainer, module, is_last=True)
        self._signals.uninstall()
        self._ask_all_ranks(trainer)
        self._stop_if_asked()

    def on_exception(self, trainer: pl.Trainer, module: MultiCorpusModule, error: Any) -> None:
        self._signals.uninstall()

    def _ask_all_ranks(self, trainer: pl.Trainer) -> None:
        """For a signal, without the lag. It is for times when they wait for each other anyway."""
        self._stop_signal = max(from_all_ranks(trainer, self._signals.received))

    def _stop_if_asked(self) -> None:
        if self._stop_signal:
            raise Stopped(self._signals.received or self._stop_signal)

    def _rank(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        if module.monitor.faults.has_diverged or not trainer.is_global_zero:
            return
        wer, folder = float(trainer.callback_metrics[f"{VALID}/wer"]), self.folder / CHECKPOINTS
        new, keep = (
            folder / best_name(wer, trainer.global_step),
            module.config.checkpoints.keep_best,
        )
        if module.config.init_from:
            keep = max(keep, 1)
        beaten = [path for *_, path in best_checkpoints(folder, new)[keep:]]
        if new not in beaten:
            module.save(new)
        for path in beaten:
            path.unlink(missing_ok=True)

    def _save(self, trainer: pl.Trainer, module: MultiCorpusModule, is_last: bool = False) -> None:
        """After a step that was not finite, it waits for a good one unless the run is ending."""
        module.monitor.settle(trainer)
        faults, is_ending = module.monitor.faults, is_last or self._stop_signal
        if faults.has_diverged or (faults.bad_steps_in_a_row and not is_ending):
            return
        if not torch.stack([weights.isfinite().all() for weights in module.parameters()]).all():
            raise UserError(
                f"training has diverged by step {trainer.global_step}: the weights are not "
                "finite, and were not saved. Lower optim.lr, or raise optim.warmup_steps."
            )
        trainer.save_checkpoint(self.folder / LAST, weights_only=False)
        self._saves, self._saved_at, self._is_due = self._saves + 1, time.monotonic(), False
