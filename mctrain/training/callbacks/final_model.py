"""Keeps a running average of the weights, and writes whichever weights validate best."""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from mctrain.errors import UserError
from mctrain.models.checkpoint import read_checkpoint, spec_of
from mctrain.run_files import CHECKPOINTS, FINAL_MODEL
from mctrain.terminal import say
from mctrain.training.callbacks.progress import say_validation
from mctrain.training.module import MultiCorpusModule
from mctrain.training.monitor import VALID
from mctrain.training.run_folder import best_checkpoints, run_guard

_EVERY_STEPS = 10
_RECENCY = 8  # step n weighs as n**7, so the average is over about the last eighth of the run
# On a few dozen words, an early checkpoint that is far worse can have fewer errors by luck.
_ERRORS_BY_CHANCE = 4
_LAST = "the last weights"
Weights = dict[str, Tensor]


class FinalModel(pl.Callback):
    """When the fit ends, the module has those weights, and `final/wer` is their validation WER.

    The average does not depend on the run's length, so a run can be made longer.

    Args:
        folder: The run folder.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.average: Weights = {}

    @property
    def state_key(self) -> str:
        return "RunningAverage"

    def state_dict(self) -> Weights:
        return self.average

    def load_state_dict(self, state_dict: Weights) -> None:
        self.average = state_dict

    def on_train_start(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        self.average = {name: mean.to(module.device) for name, mean in self.average.items()}

    @torch.no_grad()
    def on_train_batch_end(
        self, trainer: pl.Trainer, module: MultiCorpusModule, outputs: Any, batch: Any, index: int
    ) -> None:
        if not module.is_between_steps or trainer.global_step % _EVERY_STEPS:
            return
        trained = {name: p for name, p in module.model.named_parameters() if p.requires_grad}
        if trained.keys() != self.average.keys():
            self.average = {n: self.average.get(n, p).detach().clone() for n, p in trained.items()}
        share = _RECENCY / (trainer.global_step / _EVERY_STEPS + _RECENCY - 1)
        if trained:
            torch._foreach_lerp_([self.average[n] for n in trained], list(trained.values()), share)

    def on_fit_end(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        """The last weights are written first, so that a run that trained always leaves a model."""
        module.to(trainer.strategy.root_device)
        if module.has_trained or not (self.folder / FINAL_MODEL).exists():
            self._write(module)
        if not (trainer.enable_validation and module.data.validation):
            return
        wer, label = self._adopt_best(trainer, module)
        trainer.callback_metrics["final/wer"] = torch.tensor(wer, dtype=torch.float64)
        if not (module.has_trained and label == _LAST):
            self._write(module)
        if trainer.is_global_zero:
            say(f"The final model has {label}, with a validation WER of {wer:.2f}%")

    def _write(self, module: MultiCorpusModule) -> None:
        with run_guard(self.folder):
            module.save(self.folder / FINAL_MODEL)

    def _adopt_best(self, trainer: pl.Trainer, module: MultiCorpusModule) -> tuple[float, str]:
        """A tie goes to the last weights, and then to their average."""

        def validate(stage: str) -> float:
            say_validation(trainer, stage, figures := module.validate_now(stage))
            return round(figures[f"{stage}/wer"], 2)

        model, monitor = module.model, module.monitor
        is_validated = monitor.validated_step == trainer.global_step
        last_wer = round(monitor.validation_wer, 2) if is_validated else validate(VALID)
        candidates = []  # each with the WER that it must beat
        if self.average:
            candidates.append(("average", last_wer, "the running average", self.average))
        clear_lead = last_wer - 100 * (_ERRORS_BY_CHANCE + 0.5) / max(1, monitor.validation_words)
        # The first rank decides, since another may see the folder as it was a moment ago.
        saved = self._best_saved(module, clear_lead) if trainer.is_global_zero else None
        if saved := trainer.strategy.broadcast(saved):
            candidates.append(("best", clear_lead, *saved))
        # Only what a candidate replaces is kept. The average leaves a frozen encoder alone.
        state, names = model.state_dict(), {name for *_, weights in candidates for name in weights}
        last = {name: state[name].to("cpu", copy=True) for name in names}
        best = last_wer, _LAST, last
        for stage, to_beat, label, weights in candidates:
            model.load_state_dict(weights, strict=False)
            if (wer := validate(stage)) < min(best[0], to_beat):
                best = wer, label, weights
        model.load_state_dict(last | best[2], strict=False)
        return best[:2]

    def _best_saved(self, module: MultiCorpusModule, to_beat: float) -> tuple[str, Weights] | None:
        """It is validated again, as the validation set may have changed since."""
        tokenizers = [head.tokenizer for head in module.model.spec.heads]
        shapes = {name: weights.shape for name, weights in module.model.state_dict().items()}
        for wer, step, path in best_checkpoints(self.folder / CHECKPOINTS):
            if wer >= to_beat:
                break
            try:
                weights = (checkpoint := read_checkpoint(path))["weights"]
                is_alike = [head.tokenizer for head in spec_of(checkpoint).heads] == tokenizers
                if is_alike and {name: w.shape for name, w in weights.items()} == shapes:
                    return f"the weights of step {step:,}", weights
                say(f"{path} is of another model, and is passed over")
            except UserError as error:
                say(f"{error} It is passed over")
        return None
