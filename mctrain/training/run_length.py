"""How far a run has come. It ends at the first of the limits on steps, epochs and time."""

import math

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Timer

from mctrain.data.batch import Position
from mctrain.training.distributed import LaggedMax

_BATCHES_A_SECOND = 10  # on a GPU, roughly


class RunLength:
    """All ranks get the same answers, the time too."""

    def __init__(self, trainer: pl.Trainer) -> None:
        self._trainer, self._agree = trainer, LaggedMax(trainer)
        timers = (c for c in trainer.callbacks if isinstance(c, Timer))  # type: ignore[attr-defined]
        self._timer = next((timer for timer in timers if timer.time_remaining() is not None), None)
        self._time_done = self._time_share()
        self.epoch = float(trainer.current_epoch)  # with the share of it that is done

    def begin_batch(self, position: Position | None) -> float:
        """Returns the share of the run that comes before this batch."""
        trainer = self._trainer
        if position:
            self.epoch = position.epoch + position.epoch_done
        by_steps = trainer.global_step / trainer.max_steps if trainer.max_steps > 0 else 0
        return max(by_steps, self.epoch / self._epochs, self._time_done)

    def end_step(self, step: int) -> bool:
        """Returns whether `step`, counted from 1, is the run's last."""
        trainer = self._trainer
        if self._timer:
            self._time_done = max(self._time_done, *self._agree(self._time_share()))
        ends_epochs = trainer.is_last_batch and trainer.current_epoch + 1 >= self._epochs
        return step == trainer.max_steps or ends_epochs or self._time_done >= 1

    def batches_left(self, epoch_batches: float) -> float:
        """An estimate."""
        trainer, seconds = self._trainer, self._timer.time_remaining() if self._timer else None
        steps = trainer.max_steps - trainer.global_step if trainer.max_steps >= 0 else math.inf
        return min(
            steps * trainer.accumulate_grad_batches,
            (self._epochs - self.epoch) * epoch_batches,
            math.inf if seconds is None else seconds * _BATCHES_A_SECOND,
        )

    @property
    def _epochs(self) -> float:
        limit = self._trainer.max_epochs
        return limit if limit and limit > 0 else math.inf

    def _time_share(self) -> float:
        if not self._timer:
            return 0.0
        elapsed = self._timer.time_elapsed()
        return elapsed / max(elapsed + (self._timer.time_remaining() or 0), 1e-9)
