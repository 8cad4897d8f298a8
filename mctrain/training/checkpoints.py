"""Saves the last state of a run, from which it resumes, and its best few models."""

import re
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins.io import TorchCheckpointIO

from mctrain.errors import UserError
from mctrain.models.checkpoint import Checkpoint, write_checkpoint
from mctrain.training.config import CheckpointConfig
from mctrain.training.metrics import Metrics

LAST = Path("checkpoints/last.ckpt")
_BEST = re.compile(r"best-wer(?P<wer>[\d.]+)-step(?P<step>\d+)\.ckpt")
_CLOCK_STEPS = 10  # ranks must agree on the time, so they look at it only this often


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: Checkpoint, path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(checkpoint, Path(path))


class Checkpoints(pl.Callback):
    def __init__(self, run_dir: Path, config: CheckpointConfig, metrics: Metrics) -> None:
        self.last, self.config, self.metrics = run_dir / LAST, config, metrics
        self.saved_at = time.monotonic()

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        between_steps = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if between_steps and self._is_due(trainer):
            self._save_last(trainer)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._save_last(trainer)

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        if not trainer.is_global_zero or not self.config.keep_best:
            return
        folder = self.last.parent
        new = (
            folder
            / f"best-wer{self.metrics.latest['valid/wer']:.2f}-step{trainer.global_step}.ckpt"
        )
        # The names are the ranking, so it outlives the process.
        matches = filter(None, (_BEST.fullmatch(p.name) for p in {new, *folder.glob("best-*")}))
        ranked = sorted(matches, key=lambda name: (float(name["wer"]), -int(name["step"])))
        beaten = [folder / name[0] for name in ranked[self.config.keep_best :]]
        if new not in beaten:
            write_checkpoint(module.model_checkpoint(), new)
        for path in beaten:
            path.unlink(missing_ok=True)

    def _is_due(self, trainer: pl.Trainer) -> bool:
        steps, minutes = self.config.every_steps, self.config.every_minutes
        if (trainer.received_sigterm and trainer.world_size == 1) or (
            steps and trainer.global_step % steps == 0
        ):
            return True
        if not minutes or (trainer.world_size > 1 and trainer.global_step % _CLOCK_STEPS):
            return False
        return trainer.strategy.broadcast(time.monotonic() - self.saved_at > 60 * minutes)

    def _save_last(self, trainer: pl.Trainer) -> None:
        if not all(weights.isfinite().all() for weights in trainer.lightning_module.parameters()):
            raise UserError(
                f"training has diverged by step {trainer.global_step}: the weights are not "
                "finite, and were not saved. Lower optim.lr, or raise optim.warmup_steps."
            )
        trainer.save_checkpoint(self.last, weights_only=False)
        self.saved_at = time.monotonic()
