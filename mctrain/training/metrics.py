"""Logs each corpus's loss, WER and share of the mix."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import pytorch_lightning as pl

from mctrain.data.batch import Batch
from mctrain.data.corpus import Corpus
from mctrain.inference.scoring import Score
from mctrain.training.config import Config
from mctrain.training.module import CorpusLosses
from mctrain.training.schedule import Schedule
from mctrain.training.tally import Tally

_LOSSES = ("loss", "simple_loss", "ctc_loss", "mmi_loss")  # `loss` is of a head's first output


class Metrics(pl.Callback):
    """Losses are means over encoder frames; all figures are over all ranks."""

    def __init__(self, config: Config, validation: Sequence[Corpus], schedule: Schedule) -> None:
        self.unit, self.schedule = config.mix.unit, schedule
        self.every_steps = config.trainer.get("log_every_n_steps") or 1
        self.unscored_words = {corpus.name: corpus.unscored_words for corpus in validation}
        losses = ["frames", "skipped", *_LOSSES]
        self.train = Tally(list(config.corpora), [*losses, "seconds", "cuts", "input", "padded"])
        self.valid = Tally(list(self.unscored_words), [*losses, "errors", "words"])
        self.latest: dict[str, float] = {}
        self.validated_step: int | None = None

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self._logged_at = time.monotonic(), trainer.global_step

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        _add_losses(self.train, outputs["losses"])
        for corpus, rows in batch.rows_by_origin().items():
            amounts = {
                "seconds": sum(batch.seconds[row] for row in rows.tolist()),
                "cuts": len(rows),
                "input": int(batch.input_lengths[rows].sum()),
                "padded": len(rows) * batch.inputs.shape[1],
            }
            self.train.add(corpus, amounts)
        stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if stepped and trainer.global_step % self.every_steps == 0:
            self._log_training(trainer)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._log_training(trainer)

    def on_validation_batch_end(
        self,
        trainer: pl.Trainer,
        module: Any,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        _add_losses(self.valid, outputs["losses"])
        for corpus, text, found in zip(
            batch.origins, batch.texts, outputs["hypotheses"], strict=True
        ):
            score = Score.of(text, found.text, self.unscored_words[corpus])
            self.valid.add(corpus, {"errors": score.errors, "words": score.words})

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        sums = self.valid.collect(trainer.strategy)
        wers = {
            f"valid/wer/{c}": 100 * s["errors"] / s["words"] for c, s in sums.items() if s["words"]
        }
        self._log(
            trainer, _losses("valid", sums) | wers | {"valid/wer": fmean(wers.values() or [100])}
        )
        self.validated_step = trainer.global_step

    def _log_training(self, trainer: pl.Trainer) -> None:
        sums = self.train.collect(trainer.strategy)
        totals: Counter[str] = Counter()
        for amounts in sums.values():
            totals.update(amounts)
        now, (since, first_step) = time.monotonic(), self._logged_at
        self._logged_at = now, trainer.global_step
        if totals["cuts"]:
            shares = {f"mix/share/{c}": s[self.unit] / totals[self.unit] for c, s in sums.items()}
            figures = {
                "mix/padding": 1 - totals["input"] / totals["padded"],
                "train/step_seconds": (now - since) / max(1, trainer.global_step - first_step),
                "train/epoch": self.schedule.epoch,
                "train/learning_rate": self.schedule.learning_rate,
            }
            self._log(trainer, _losses("train", sums) | shares | figures)

    def _log(self, trainer: pl.Trainer, figures: dict[str, float]) -> None:
        self.latest |= figures
        for logger in trainer.loggers:
            logger.log_metrics(figures, trainer.global_step)


def _add_losses(tally: Tally, losses: Sequence[CorpusLosses]) -> None:
    for part in losses:
        first, *others = part.terms
        amounts = {f"{term.name}_loss": term.value for term in others}
        skipped = sum(term.skipped for term in part.terms)
        tally.add(
            part.corpus, {"frames": part.frames, "skipped": skipped, "loss": first.value, **amounts}
        )


def _losses(stage: str, sums: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """A sum of 0 is of a term that the corpus's head lacks, or of a corpus that had no rows."""
    return {
        f"{stage}/{name}/{corpus}": amounts[name] / (1 if name == "skipped" else amounts["frames"])
        for corpus, amounts in sums.items()
        for name in (*_LOSSES, "skipped")
        if amounts[name]
    }
