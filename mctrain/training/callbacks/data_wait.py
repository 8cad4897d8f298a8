"""Says when a run waits for its data, and what would help."""

import time
from typing import Any

import pytorch_lightning as pl

from mctrain.prepare.caching import FULL
from mctrain.terminal import say
from mctrain.training.datamodule import MixDataModule
from mctrain.training.module import MultiCorpusModule

_TAG = "train/data_wait_share"
_MAX_SHARE, _MAX_SHARE_ON_CPU = 0.1, 0.4  # a CPU's cores would be loading in any case


class DataWaitNotice(pl.Callback):
    """Speaks once, on the first rank, when the mean wait over `seconds` has been too long."""

    def __init__(self, seconds: float = 120.0) -> None:
        self.seconds = seconds

    def on_train_start(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        self._shares: list[float] = []
        self._since: float | None = None
        self._is_silent = not trainer.is_global_zero

    def on_train_batch_end(self, trainer: pl.Trainer, module: MultiCorpusModule, *_: Any) -> None:
        every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        is_logged = every and module.is_between_steps and trainer.global_step % every == 0
        if self._is_silent or not is_logged or _TAG not in trainer.callback_metrics:
            return
        now = time.monotonic()
        if self._since is None:  # the first figure counts the start of the workers
            self._since = now
            return
        self._shares.append(float(trainer.callback_metrics[_TAG]))
        if now - self._since < self.seconds:
            return
        share = sum(self._shares) / len(self._shares)
        self._shares, self._since = [], now
        if share > (_MAX_SHARE_ON_CPU if module.device.type == "cpu" else _MAX_SHARE):
            say(f"Training waits for its data {share:.0%} of the time. {_remedy(module.data)}")
            self._is_silent = True


def _remedy(data: MixDataModule) -> str:
    more_workers = (
        f"give each rank more cores and more than its {data.workers} workers (data.workers)"
    )
    if uncached := [name for name, share in data.cached_shares.items() if share < FULL]:
        return (
            f"It decodes the audio of {', '.join(uncached)}. Stop it, and resume it with "
            "features.cache=fill, or after `mctrain cache` with the same settings. "
            f"Or {more_workers}."
        )
    if data.dataset.reverb:
        return f"Reverberated cuts are decoded anew. Lower reverb.probability, or {more_workers}."
    where = "data.cache_dir" if data.cached_shares else "the data"
    return f"Put {where} on a faster disk, or {more_workers}."
