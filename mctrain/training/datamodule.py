"""The LightningDataModule: mixed batches, tagged with their origins."""

import signal
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice, starmap
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from mctrain.config.schema import Config
from mctrain.data.batch import Batch, Request
from mctrain.data.corpus import Corpus
from mctrain.data.dataset import BatchDataset
from mctrain.data.noise import Noise
from mctrain.data.samplers import EvaluationSampler, PlanSampler
from mctrain.data.source import EvaluationSet
from mctrain.data.streaming import StreamSampler
from mctrain.errors import UserError
from mctrain.prepare.setup import Setup
from mctrain.text.tokenizer import Tokenizer

_GPU_WORKERS = 4
_STATISTICS_CUTS = 100  # of each corpus
_MIN_STD = 0.1
_VALIDATION_SECONDS = 60


class MixDataModule(pl.LightningDataModule):
    """Lightning sees all epochs as one stream, so it has no part in ordering or resuming them."""

    def __init__(self, config: Config, setup: Setup, epochs: int | None) -> None:
        super().__init__()
        self.config, self.prepared, self.epochs = config, setup, epochs
        heads = {head.name: (head.text, Tokenizer(head.tokenizer)) for head in setup.spec.heads}
        text = {corpus: heads[config.head_of(corpus)] for corpus in config.corpora}
        self.loader = BatchDataset(
            setup.spec.frontend, text, config.augment, Noise.open(config.noise, config.data)
        )
        self.validation = list(starmap(self._validation_sample, config.validation_sets().items()))
        # The next batch to train on. Workers run ahead, so this counts batches as they are used.
        self._epoch, self._step = 0, 0

    def _validation_sample(self, name: str, where: EvaluationSet) -> Corpus:
        """A far longer cut than any in training might run out of memory, long after the start."""
        corpus = Corpus.for_evaluation(name, where, self.config.data)
        limit = max(self.config.batch.max_cut_seconds, _VALIDATION_SECONDS)
        rows = corpus.rows[corpus.seconds[corpus.rows] <= limit]
        return replace(corpus, rows=rows).sample(self.config.validation.max_utterances)

    def train_dataloader(self) -> DataLoader[Batch]:
        return self._data_loader(_Restartable(self._requests))

    def val_dataloader(self) -> DataLoader[Batch]:
        seconds = self.config.batch.max_seconds
        return self._data_loader(EvaluationSampler(self.validation, seconds, *self._place()))

    def on_before_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        if batch.position:
            self._epoch, self._step = batch.position.epoch, batch.position.step + 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        place = {"epoch": self._epoch, "step": self._step, "ranks": self._place()[1]}
        return place | {"cuts": self.fingerprints, "trainer": self.config.trainer}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._epoch = state_dict["epoch"]
        self._step = state_dict["step"] * state_dict["ranks"] // self._place()[1]

    @cached_property
    def fingerprints(self) -> dict[str, int]:
        """For each corpus, a number that changes when the cuts that it trains on do."""
        found = {}
        for corpus, pool in zip(self.prepared.corpora, self.prepared.pools, strict=True):
            columns = corpus.id_hashes, pool.columns.seconds, pool.columns.tokens
            found[corpus.name] = sum(zlib.crc32(column[pool.rows]) for column in columns)
        return found

    def input_statistics(self) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of the encoder's input, over a sample of the mix."""
        planner = self.prepared.planner
        moments = torch.zeros(2, *self.loader.frontend.row_shape, dtype=torch.float64)
        parts = zip(self.prepared.corpora, planner.pools, planner.quotas.shares(0), strict=True)
        for corpus, pool, share in parts:
            rows = replace(corpus, rows=pool.rows).sample(_STATISTICS_CUTS).rows
            batch = self.loader[Request(corpus.utterances(rows))]
            if not batch.origins:
                raise UserError(
                    f"none of a sample of {corpus.name} is readable: {batch.skipped[0].reason}"
                )
            inputs = batch.inputs[
                torch.arange(batch.inputs.shape[1]) < batch.input_lengths[:, None]
            ]
            moments += share * torch.stack([inputs.mean(dim=0), inputs.square().mean(dim=0)])
        mean, mean_square = moments
        return mean, (mean_square - mean**2).clamp(min=_MIN_STD**2).sqrt()

    def _requests(self) -> Iterator[Request]:
        first_epoch, first_step = self._epoch, self._step
        kind = PlanSampler if self.config.mix.sampler == "plan" else StreamSampler
        sampler = kind(self.prepared.corpora, self.prepared.planner, *self._place())
        limit = self.config.trainer.get("limit_train_batches")
        for epoch in range(first_epoch, self.epochs) if self.epochs else count(first_epoch):
            step = first_step if epoch == first_epoch else 0
            yield from islice(sampler.epoch(epoch, step), limit and max(0, limit - step))

    def _place(self) -> tuple[int, int]:
        """This process's rank, and how many there are."""
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _data_loader(self, requests: Iterable[Request]) -> DataLoader[Batch]:
        on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        workers = self.config.data.workers
        return DataLoader(
            self.loader,  # type: ignore[arg-type]
            sampler=requests,
            batch_size=None,
            num_workers=_GPU_WORKERS * on_gpu if workers is None else workers,
            pin_memory=on_gpu,
            worker_init_fn=_outlast_sigterm,
            generator=torch.Generator(),  # so that starting a loader leaves the global one alone
        )


@dataclass(frozen=True)
class _Restartable:
    """Lightning may start an iterator, take a batch and start again. That must lose nothing."""

    start: Callable[[], Iterator[Request]]

    def __iter__(self) -> Iterator[Request]:
        return self.start()


def _outlast_sigterm(worker: int) -> None:
    """A signal to the whole process group must leave time for the step to end and be saved."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
