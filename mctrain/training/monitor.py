"""Keeps track of a run for its module: collects steps, counts faults, and logs figures."""

import math
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch

from mctrain.evaluation.scoring_rules import ScoringRules
from mctrain.run_files import SKIPPED
from mctrain.training.datamodule import MixDataModule
from mctrain.training.distributed import from_all_ranks
from mctrain.training.fault_tolerance import FaultTolerance
from mctrain.training.metrics import (
    Figures,
    TrainingMetrics,
    ValidationMetrics,
    validation_figures,
    validation_words,
)
from mctrain.training.records import StepRecord, fetch

VALID = "valid"
_IN_PROGRESS_BAR = ("train/loss/", "train/audio_seconds_per_second", "valid/wer")


class Monitor:
    """All its methods that take a trainer wait for the device, and all ranks must call them."""

    def __init__(self, data: MixDataModule) -> None:
        self._data, config, setup = data, data.config, data.prepared
        cuts = {corpus.name: len(corpus.rows) for corpus in setup.corpora}
        for sounds in (data.dataset.noise, data.dataset.reverb):
            if sounds:
                cuts[sounds.corpus.name] = len(sounds.corpus.rows)
        self.faults = FaultTolerance(config.skips, cuts)
        self.metrics = TrainingMetrics(config.corpora, setup.planner.quotas, config.mix.unit)
        self.pending: list[StepRecord] = []
        self.validated_step: int | None = None
        self.validation_wer, self.validation_words = math.nan, 0  # at that step
        heads = {head.name: head.text for head in setup.spec.heads}
        names = {corpus.name: config.head_of(corpus.name) for corpus in data.validation}
        self._rules = {c.name: ScoringRules.of(c, heads[names[c.name]]) for c in data.validation}
        # A head that nothing has ever trained should have no say in which weights are best.
        self._monitored_corpora = [
            name
            for name, head in names.items()
            if config.init_from or head in config.taught_heads()
        ]
        self.begin_validation()

    def start(self, trainer: pl.Trainer) -> None:
        self.faults.path = Path(trainer.default_root_dir) / SKIPPED
        self.faults.writes = trainer.is_global_zero
        self.metrics.restart(trainer.global_step)
        self._data.wait_seconds = 0.0

    def settle(self, trainer: pl.Trainer) -> None:
        """Fetch the steps since the last call. Raises if they spend an error budget."""
        if not self.pending:
            return
        steps, self.pending = fetch(self.pending), []
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        is_scaled = bool(scaler and scaler.get_scale() > 1)
        for ranks in zip(*from_all_ranks(trainer, steps), strict=True):
            self.metrics.add(ranks, trainer.current_epoch)
            self.faults.add(ranks, is_scaled)

    def training_figures(self, trainer: pl.Trainer, step: int, extra: Figures) -> Figures:
        """Those since the last call, with `extra`. There are none if nothing was trained on."""
        self.settle(trainer)
        clock = self.metrics.clock(self._data.wait_seconds, trainer.strategy.root_device)
        figures = self.metrics.figures(step, from_all_ranks(trainer, clock))
        self.metrics.restart(step)
        self._data.wait_seconds = 0.0
        return figures and figures | extra | self.faults.figures()

    def begin_validation(self) -> None:
        self.validation, self._validation_started = ValidationMetrics(self._rules), time.monotonic()

    def end_validation(self, trainer: pl.Trainer, stage: str = VALID) -> Figures:
        ranks = from_all_ranks(trainer, self.validation.fetch(trainer.strategy.root_device))
        self.faults.list_cuts(trainer.global_step, [cut for rank in ranks for cut in rank.skipped])
        self.metrics.paused_seconds += time.monotonic() - self._validation_started
        figures = validation_figures(stage, ranks, self._monitored_corpora)
        if stage == VALID and not trainer.sanity_checking:
            self.validated_step, self.validation_wer = trainer.global_step, figures[f"{VALID}/wer"]
            self.validation_words = validation_words(ranks, self._monitored_corpora)
        return figures

    def state_dict(self) -> dict[str, Any]:
        mix = {"asked": self.metrics.asked, "got": self.metrics.got}
        return {"mix": mix, "faults": self.faults.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.metrics.asked |= state["mix"]["asked"]
        self.metrics.got |= state["mix"]["got"]
        self.faults.load_state_dict(state["faults"])


def log(module: pl.LightningModule, figures: Figures, step: int) -> None:
    """Log figures that all ranks agree on, from a hook in which `module.log` may be called.

    While fitting, the loggers get them from `publish`. Lightning would number them a step too low,
    and would repeat a corpus's last loss whenever it has no new one.
    """
    is_fitting = module.trainer.state.fn == "fit"
    for tag, value in figures.items():
        module.log(
            tag,
            torch.tensor(value, dtype=torch.float64),
            prog_bar=tag.startswith(_IN_PROGRESS_BAR),
            logger=False if is_fitting else None,
            batch_size=1,
            sync_dist=True,  # with the next, this tells Lightning that nothing is left to reduce
            rank_zero_only=True,
        )
    if is_fitting and not module.trainer.sanity_checking:
        publish(module.trainer, figures, step)


def publish(trainer: pl.Trainer, figures: Figures, step: int) -> None:
    """Give figures to the loggers and the callbacks, from any hook."""
    tensors = {tag: torch.tensor(value, dtype=torch.float64) for tag, value in figures.items()}
    trainer.callback_metrics.update(tensors)
    trainer.logged_metrics.update(tensors)
    for logger in trainer.loggers if figures else ():
        logger.log_metrics(dict(figures), step)
        logger.save()
