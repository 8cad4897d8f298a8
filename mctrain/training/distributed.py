"""What ranks tell each other beside their gradients, and what DDP needs of those."""

from collections import deque
from collections.abc import Callable
from typing import TypeVar

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.utils.hooks import unserializable_hook

T = TypeVar("T")
LAG = 4  # steps. CUDA's queue of launches keeps the host less far ahead of the device than that


def from_all_ranks(trainer: pl.Trainer, value: T) -> list[T]:
    """Each rank's `value`, which must be picklable. This waits for all of them."""
    gathered = [value] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(gathered, value)
    return gathered


def match_gradient_strides(module: nn.Module) -> None:
    """Give gradients the strides of their weights along axes of size 1 too. Nothing is copied.

    Those of a convolution on channels-last memory differ only there, and DDP would warn of them.
    """
    for weights in module.parameters():
        if weights.requires_grad and 1 in weights.shape and weights.is_contiguous():
            weights.register_hook(_with_plain_strides)


@unserializable_hook
def _with_plain_strides(gradient: Tensor | None) -> Tensor | None:
    return None if gradient is None else gradient.flatten().view(gradient.shape)


class LaggedMax:
    """Lets ranks agree on a few numbers at each step without waiting: the answer comes later."""

    def __init__(self, trainer: pl.Trainer) -> None:
        self._device, self._is_alone = trainer.strategy.root_device, trainer.world_size == 1
        self._pending: deque[tuple[Tensor, Callable[[], object]]] = deque()

    def __call__(self, *numbers: float) -> list[float]:
        """The largest of all ranks' numbers of `LAG` calls ago, or zeros. One rank has no lag."""
        if self._is_alone:
            return list(numbers)
        values = torch.tensor(numbers, dtype=torch.float64).to(self._device, non_blocking=True)
        work = torch.distributed.all_reduce(values, torch.distributed.ReduceOp.MAX, async_op=True)
        if values.is_cuda:
            work.wait()  # which holds up the stream, and not the host
            values, arrival = values.to("cpu", non_blocking=True), torch.cuda.Event()
            arrival.record()
            self._pending.append((values, arrival.synchronize))
        else:
            self._pending.append((values, work.wait))
        if len(self._pending) <= LAG:
            return [0.0] * len(numbers)
        values, finish = self._pending.popleft()
        finish()
        return values.tolist()
