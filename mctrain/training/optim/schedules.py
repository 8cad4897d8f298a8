"""Learning-rate schedules that follow how much of the run is done, by steps, epochs or time."""

import math
from abc import ABC, abstractmethod
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from mctrain.errors import require


class Schedule(LRScheduler, ABC):
    """The rate is a function of the step and of the run's progress, so a run can be made longer.

    Args:
        optimizer: Its groups' rates are the peak rates.
        warmup_steps: Over these the rate rises linearly.
    """

    def __init__(self, optimizer: Optimizer, warmup_steps: int = 0) -> None:
        self.warmup_steps, self.run_done = warmup_steps, 0.0
        super().__init__(optimizer)

    @abstractmethod
    def factor(self, step: int, run_done: float) -> float:
        """The share of the peak rate at `step`, from 0, when `run_done` of the run is over."""

    def warmup(self, step: int) -> float:
        return min(1, (step + 1) / max(1, self.warmup_steps))

    def get_lr(self) -> list[Any]:
        return [peak * self.factor(self.last_epoch, self.run_done) for peak in self.base_lrs]

    def seek(self, step: int, run_done: float) -> None:
        """Set the rate for `step`, at which `run_done` (from 0 to 1) of the run is over."""
        self.last_epoch, self.run_done = step, min(1.0, run_done)
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate


class WarmupStableDecay(Schedule):
    """With linear ramps. The rate falls to zero over the last `decay_share` of the run."""

    def __init__(
        self, optimizer: Optimizer, warmup_steps: int = 0, decay_share: float = 0.5
    ) -> None:
        self.decay_share = decay_share
        super().__init__(optimizer, warmup_steps)

    def factor(self, step: int, run_done: float) -> float:
        if step < self.warmup_steps:
            return self.warmup(step)
        return min(1, (1 - run_done) / self.decay_share)


class Cosine(Schedule):
    """Half a cosine over the whole run, down to `final_share` of the peak."""

    def __init__(self, optimizer: Optimizer, warmup_steps: int = 0, final_share: float = 0) -> None:
        require(0 <= final_share <= 1, "final_share", "from 0 to 1", final_share)
        self.final_share = final_share
        super().__init__(optimizer, warmup_steps)

    def factor(self, step: int, run_done: float) -> float:
        height = (1 + math.cos(math.pi * run_done)) / 2
        return self.warmup(step) * (self.final_share + (1 - self.final_share) * height)


class Noam(Schedule):
    """After the warm-up, the inverse square root of the step (Vaswani et al., 2017)."""

    def factor(self, step: int, run_done: float) -> float:
        return min(self.warmup(step), math.sqrt(max(1, self.warmup_steps) / (step + 1)))
