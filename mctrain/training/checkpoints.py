"""Saves the last state of a run, from which it resumes, and its best few models."""

import re
import signal
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins.io import TorchCheckpointIO

from mctrain.config.schema import CheckpointConfig
from mctrain.errors import UserError
from mctrain.models.checkpoint import Checkpoint, write_checkpoint
from mctrain.training.metrics import VALID, Metrics
from mctrain.training.schedule import ends_step

LAST = Path("checkpoints/last.ckpt")
_BEST = re.compile(r"best-wer(?P<wer>[\d.]+)-step(?P<step>\d+)\.ckpt")


class Terminated(Exception):
    """SIGTERM came, and the run is saved."""


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: Checkpoint, path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(checkpoint, Path(path))


def best_checkpoints(folder: Path, *more: Path) -> list[tuple[float, int, Path]]:
    """Each one's WER and step, the best first. These are in the names, which outlive a process."""
    names = filter(None, (_BEST.fullmatch(path.name) for path in {*more, *folder.glob("best-*")}))
    found = [(float(name["wer"]), int(name["step"]), folder / name[0]) for name in names]
    return sorted(found, key=lambda item: (item[0], -item[1]))


class Checkpoints(pl.Callback):
    """Saves between steps, and after a step's validation, which a resumed run would pass over."""

    def __init__(self, run_dir: Path, config: CheckpointConfig, metrics: Metrics) -> None:
        self.last, self.config, self.metrics = run_dir / LAST, config, metrics
        self.saved_at = time.monotonic()
        self._signalled = self._must_stop = self._must_save = False

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        """Lightning's handler would stop one rank, and save nothing. It restores the one before."""
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_signalled", True))

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not ends_step(trainer, batch_idx):
            return
        steps, minutes = self.config.every_steps, self.config.every_minutes
        is_late = bool(minutes and time.monotonic() - self.saved_at > 60 * minutes)
        on_any_rank = trainer.strategy.reduce_boolean_decision
        is_due = bool(steps and trainer.global_step % steps == 0)
        if on_any_rank(self._signalled or is_late, all=False) or is_due:
            self._must_stop, self._must_save = on_any_rank(self._signalled, all=False), True
        batches = trainer.global_step * trainer.accumulate_grad_batches
        if not (trainer.enable_validation and batches % trainer.val_check_batch == 0):  # type: ignore[operator]
            self._save_if_due(trainer)
        elif self._must_stop:  # in case the validation outlasts the time that is left
            self._save_last(trainer)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._save_last(trainer)

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        is_candidate = self.metrics.stage == VALID and not self.metrics.skips.has_diverged
        if is_candidate and trainer.is_global_zero:
            self._rank(trainer, module)
        batches = trainer.fit_loop.epoch_loop.batch_progress.current.ready
        if trainer.state.fn == "fit" and batches % trainer.accumulate_grad_batches == 0:
            self._save_if_due(trainer)

    def _rank(self, trainer: pl.Trainer, module: Any) -> None:
        wer, folder = self.metrics.latest["valid/wer"], self.last.parent
        new = folder / f"best-wer{wer:.2f}-step{trainer.global_step}.ckpt"
        beaten = [path for *_, path in best_checkpoints(folder, new)[self.config.keep_best :]]
        if new not in beaten:
            write_checkpoint(module.model_checkpoint(), new)
        for path in beaten:
            path.unlink(missing_ok=True)

    def _save_if_due(self, trainer: pl.Trainer) -> None:
        skips = self.metrics.skips
        if self._must_save and not (skips.has_diverged if self._must_stop else skips.is_in_doubt):
            self._save_last(trainer)
            self._must_save = False
        if self._must_stop:
            raise Terminated

    def _save_last(self, trainer: pl.Trainer) -> None:
        if not all(weights.isfinite().all() for weights in trainer.lightning_module.parameters()):
            raise UserError(
                f"training has diverged by step {trainer.global_step}: the weights are not "
                "finite, and were not saved. Lower optim.lr, or raise optim.warmup_steps."
            )
        trainer.save_checkpoint(self.last, weights_only=False)
        self.saved_at = time.monotonic()
