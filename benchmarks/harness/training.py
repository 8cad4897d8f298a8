"""Times the steps of real training."""

import time
from typing import Any

import pytorch_lightning as pl
import torch

from mctrain import MultiCorpusModule
from mctrain.data.batch import Batch


class StepTimer(pl.Callback):
    """Times `steps` steps after `warm_up` others. It waits for the device only at the two ends."""

    def __init__(self, warm_up: int, steps: int) -> None:
        self.first, self.last = warm_up, warm_up + steps
        self.audio_seconds = self.seconds = self.wait_seconds = 0.0

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: Any, batch: Batch, batch_idx: int
    ) -> None:
        if trainer.global_step == self.first:
            self._read_clocks(module, -1)
        if self.first <= trainer.global_step < self.last:
            self.audio_seconds += sum(batch.seconds)
        if trainer.global_step == self.last:
            self._read_clocks(module, 1)

    def _read_clocks(self, module: MultiCorpusModule, sign: int) -> None:
        torch.get_device_module(module.device).synchronize()
        self.seconds += sign * time.perf_counter()
        self.wait_seconds += sign * module.data.wait_seconds
