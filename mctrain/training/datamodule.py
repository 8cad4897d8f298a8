"""The LightningDataModule: mixed batches, tagged with their origins."""

import gc
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, cast
from weakref import WeakSet

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from mctrain.config.schema import Config
from mctrain.data.batch import Batch, Position, Request
from mctrain.data.dataset import BatchDataset
from mctrain.data.noise import Reverb
from mctrain.data.packing import Packer
from mctrain.data.samplers import EvaluationSampler, PlanSampler
from mctrain.data.streaming import StreamSampler
from mctrain.errors import UserError
from mctrain.inference.read_ahead import available_cores
from mctrain.models.checkpoint import Checkpoint
from mctrain.prepare.caching import FULL, cache_features, open_cache
from mctrain.prepare.evaluation_sets import validation_corpora
from mctrain.prepare.setup import Setup
from mctrain.terminal import say
from mctrain.training.signals import ignore_stop_signals

GPU_WORKERS = 4  # for which a cluster's job asks cores, unless `data.workers` is set
_MAX_WORKERS = 16
_TRAINING_CORES = 2  # for the training loop, and the threads that pin memory and run backward
_BATCHES_TRIED = 10


class MixDataModule(pl.LightningDataModule):
    """The corpora of a config, indexed and planned. It shares batches among ranks by itself.

    Args:
        config: From `mctrain.load_config`.
        resumed: The checkpoint that the run goes on from, if it is to keep that one's tokenizers.
    """

    def __init__(self, config: Config, resumed: Checkpoint | None = None) -> None:
        super().__init__()
        self.config, self.prepared = config, Setup.prepare(config, resumed)
        if faults := list(self.prepared.unknown_token_faults()):
            raise UserError("\n".join(faults))
        self.validation = list(validation_corpora(self.prepared))
        if config.features.on_device is True and self.prepared.spec.frontend.kind != "fbank":
            raise UserError("features.on_device=true needs an encoder of fbank. Leave it out.")
        self.dataset = replace(  # to which `setup` adds the feature cache
            self.prepared.dataset,
            augment_by_corpus={name: config.augment_of(name) for name in config.corpora},
            reverb=Reverb.open(config.reverb, config.data),
            corpora={corpus.name: corpus for corpus in self.prepared.corpora},
        )
        self.cached_shares: dict[str, float] = {}  # of each corpus that the cache could hold
        self.packer: Packer | None = None  # for training batches, on the fast path
        self.wait_seconds = 0.0  # that the training loop has spent waiting for batches
        self._running: WeakSet[Any] = WeakSet()  # loaders' iterators that have workers
        # The next batch to train on. Workers run ahead, so this counts batches as they are used.
        self.epoch, self.step = 0, 0

    def __getstate__(self) -> dict[str, Any]:
        """`ddp_spawn` pickles it for each rank, which has loaders of its own."""
        return vars(self) | {"_running": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _running=WeakSet())

    def prepare_data(self) -> None:
        """Fill the feature cache, if asked to.

        Lightning calls this on one rank of each node, and the others wait with no time limit.
        """
        trainer = self.trainer
        if trainer and (trainer.state.fn != "fit" or trainer.fast_dev_run):  # type: ignore[attr-defined]
            return
        if self.config.features.cache == "fill":
            shares = open_cache(self.prepared)[1]
            if any(share < FULL for share in shares.values()):
                cache_features(self.prepared, available_cores())

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        self.epoch, self.step = 0, 0
        cache, self.cached_shares = open_cache(self.prepared)
        self.dataset = replace(self.dataset, cache=cache)
        if cache and self._place()[0] == 0:
            shares = ", ".join(f"{name} {share:.0%}" for name, share in self.cached_shares.items())
            say(f"Features come from the cache in {cache.folder}: {shares}")

    def teardown(self, stage: str) -> None:
        """End the workers. They ignore SIGTERM, so Python's exit would wait for them for ever."""
        for batches in list(self._running):
            batches._shutdown_workers()  # torch has no public way but to drop every reference
        self._running.clear()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    @property
    def workers(self) -> int:
        """The loader's processes for this rank."""
        if self.config.data.workers is not None:
            return self.config.data.workers
        if not (self.trainer and self._is_on_gpu()):
            return 0
        cores = rank_cores(self.trainer.num_devices)
        return min(max(cores - _TRAINING_CORES, 1), _MAX_WORKERS)

    def train_dataloader(self) -> Iterable[Batch]:
        """With features on the device, a batch gets its inputs from `Batch.to`."""
        setting = self.config.features.on_device
        on_device = self._is_on_gpu() if setting == "auto" else setting is True
        dataset = replace(self.dataset, leaves_features=on_device)
        requests = _Restartable(self._requests)
        loader = self._loader(dataset, requests, self.packer, is_persistent=True)
        return _Restartable(lambda: self._timed(loader))

    def val_dataloader(self) -> Iterable[Batch]:
        sampler = EvaluationSampler(self.validation, self.config.batch.max_seconds, *self._place())
        loader = self._loader(self.dataset, sampler, None, is_persistent=False)
        return _Sized(lambda: self._started(loader), len(sampler)) if self.validation else []

    def mark_used(self, position: Position, is_epochs_last: bool) -> None:
        """Note that training has taken the batch at `position`. A checkpoint resumes after it."""
        epoch, step = position.epoch, position.step
        self.epoch, self.step = (epoch + 1, 0) if is_epochs_last else (epoch, step + 1)

    def first_batch(self) -> Batch:
        """The next batch that has rows, loaded in this process."""
        for request in islice(self._requests(), _BATCHES_TRIED):
            if (batch := self.dataset[request]).origins:
                return batch
        return self.dataset[Request([])]

    def epoch_batches(self) -> float:
        """About how many batches each rank has in an epoch."""
        planner = self.prepared.planner
        spans = zip(planner.pools, planner.spans(self.epoch), strict=True)
        seconds = sum(pool.seconds * len(span) / len(pool.rows) for pool, span in spans)
        batches = seconds / self.config.batch.max_seconds / self._place()[1]
        return min(max(batches, 1), self._batch_limit() or math.inf)

    def state_dict(self) -> dict[str, Any]:
        place = {"epoch": self.epoch, "step": self.step, "ranks": self._place()[1]}
        return place | {
            "cuts": self.prepared.fingerprints,
            "seconds": self.config.batch.max_seconds,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epoch = state_dict["epoch"]
        seconds = self.config.batch.max_seconds
        before = state_dict["ranks"] * state_dict.get("seconds", seconds)
        self.step = int(state_dict["step"] * (before / (self._place()[1] * seconds)))

    def _requests(self) -> Iterator[Request]:
        """What is left of the Trainer's epoch. With `overfit_batches`, all are as the first."""
        trainer, setup = cast(pl.Trainer, self.trainer), self.prepared
        epoch, limit = trainer.current_epoch, self._batch_limit()
        first_step = self.step if epoch == self.epoch else 0
        sampler: PlanSampler | StreamSampler = (
            PlanSampler(setup.corpora, setup.planner, *self._place(), parses=False)
            if self.config.mix.sampler == "plan"
            else StreamSampler(setup.corpora, setup.planner, *self._place(), parses=False)
        )
        repeats = trainer.overfit_batches  # type: ignore[attr-defined]
        requests = sampler.epoch(0 if repeats else epoch, first_step)
        for request in islice(requests, limit and max(0, limit - first_step)):
            position = cast(Position, request.position)
            done = max(position.epoch_done, position.step / limit if limit else 0)
            yield replace(request, position=replace(position, epoch=epoch, epoch_done=done))

    def _batch_limit(self) -> int | None:
        limit = self.trainer.limit_train_batches if self.trainer else None
        return limit if isinstance(limit, int) else None

    def _place(self) -> tuple[int, int]:
        """This process's rank, and how many there are."""
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _is_on_gpu(self) -> bool:
        return self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"

    def _started(self, loader: DataLoader[Batch]) -> Iterator[Batch]:
        if not loader.num_workers:
            return iter(loader)
        gc.freeze()  # a forked worker would abort if it collected a pinned batch or a CUDA graph
        try:
            self._running.add(batches := iter(loader))
        finally:
            gc.unfreeze()
        return batches

    def _timed(self, loader: DataLoader[Batch]) -> Iterator[Batch]:
        asked = time.monotonic()
        for batch in self._started(loader):
            self.wait_seconds += time.monotonic() - asked
            yield batch
            asked = time.monotonic()

    def _loader(
        self,
        dataset: BatchDataset,
        requests: Iterable[Request],
        packer: Packer | None,
        is_persistent: bool,
    ) -> DataLoader[Batch]:
        workers = self.workers
        return DataLoader(
            dataset,  # type: ignore[arg-type]
            sampler=requests,
            batch_size=None,
            collate_fn=packer,  # type: ignore[arg-type]
            num_workers=workers,
            persistent_workers=is_persistent and workers > 0,
            pin_memory=self._is_on_gpu(),
            worker_init_fn=ignore_stop_signals,
            generator=torch.Generator(),  # so that starting a loader leaves the global one alone
        )


def rank_cores(ranks_on_node: int) -> int:
    """The cores of one rank: those that SLURM gave its task, else its share of this process's."""
    cores, environment = available_cores(), os.environ
    if int(environment.get("SLURM_NTASKS", 1)) > 1 and "SLURM_CPUS_PER_TASK" in environment:
        return min(cores, int(environment["SLURM_CPUS_PER_TASK"]))
    return cores // ranks_on_node


@dataclass(frozen=True)
class _Restartable:
    """An iterable that Lightning can start again, and in which it finds no sampler to replace."""

    start: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.start()


@dataclass(frozen=True)
class _Sized(_Restartable):
    length: int

    def __len__(self) -> int:
        return self.length
