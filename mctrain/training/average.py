"""A running average of the weights, and the choice of a run's final model."""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from mctrain.models.checkpoint import read_checkpoint
from mctrain.training.checkpoints import LAST, best_checkpoints
from mctrain.training.metrics import Metrics
from mctrain.training.module import MultiCorpusModule
from mctrain.training.schedule import ends_step

_EVERY_STEPS = 10
_RECENCY = 8  # step n weighs as n**7, so the average is over about the last eighth of the run


class RunningAverage(pl.Callback):
    """It does not depend on the run's length, so a run can be made longer."""

    def __init__(self) -> None:
        self.weights: dict[str, Tensor] = {}

    @torch.no_grad()
    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not ends_step(trainer, batch_idx) or trainer.global_step % _EVERY_STEPS:
            return
        share = _RECENCY / (trainer.global_step / _EVERY_STEPS + _RECENCY - 1)
        for name, weights in module.model.named_parameters():
            if weights.requires_grad:
                mean = self.weights.get(name, weights).to(weights.device)
                self.weights[name] = mean.lerp(weights, share)

    def state_dict(self) -> dict[str, Any]:
        return self.weights

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.weights = state_dict


def adopt_best(
    trainer: pl.Trainer, module: MultiCorpusModule, metrics: Metrics, average: RunningAverage
) -> tuple[float, str]:
    """Give the model whichever weights validate best. Returns their WER, and which they are.

    A tie goes to the last weights, and then to their average.
    """
    model, data = module.model, trainer.datamodule  # type: ignore[attr-defined]
    if metrics.validated_step != trainer.global_step:
        trainer.validate(module, datamodule=data, verbose=False)
    last = {name: weights.clone() for name, weights in model.state_dict().items()}
    best = round(metrics.latest["valid/wer"], 2), "the last weights", last
    candidates = []
    if average.weights:
        candidates.append(("average", "the running average", last | average.weights))
    trainer.strategy.barrier()  # until the first rank has ranked the checkpoints
    for wer, step, path in best_checkpoints(Path(module.config.run_dir) / LAST.parent)[:1]:
        if wer < best[0]:  # it is validated again, as the validation set may have changed since
            weights = read_checkpoint(path)["weights"]
            candidates.append(("best", f"the weights of step {step:,}", weights))
    for stage, label, weights in candidates:
        metrics.stage = stage
        model.load_state_dict(weights)
        trainer.validate(module, datamodule=data, verbose=False)
        if (wer := round(metrics.latest[f"{stage}/wer"], 2)) < best[0]:
            best = wer, label, weights
    model.load_state_dict(best[2])
    return best[:2]
