"""Logs each corpus's loss, WER and share of the mix."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import pytorch_lightning as pl

from mctrain.config.schema import Config
from mctrain.data.batch import Batch
from mctrain.data.corpus import Corpus
from mctrain.evaluation.scoring import Score
from mctrain.mixing.quotas import Quotas
from mctrain.training.distributed import Tally
from mctrain.training.module import CorpusLosses
from mctrain.training.schedule import Schedule, ends_step
from mctrain.training.skips import Skips

VALID = "valid"


class Metrics(pl.Callback):
    """Losses are means over encoder frames; all figures are over all ranks."""

    def __init__(
        self,
        config: Config,
        validation: Sequence[Corpus],
        schedule: Schedule,
        skips: Skips,
        quotas: Quotas,
    ) -> None:
        self.unit, self.schedule, self.skips = config.mix.unit, schedule, skips
        # A head that nothing has ever trained should have no say in which weights are best.
        self.judges = [
            c.name
            for c in validation
            if config.init_from or config.head_of(c.name) in config.taught_heads()
        ]
        self.stage = VALID  # under which a validation is logged
        self.every_steps = config.trainer.get("log_every_n_steps") or 1
        self.unscored_words = {corpus.name: corpus.unscored_words for corpus in validation}
        self.train, self.valid = Tally(list(config.corpora)), Tally(list(self.unscored_words))
        self.latest: dict[str, float] = {}
        self.validated_step: int | None = None
        self.quotas = quotas
        # These two are in the mix's unit, over the whole run.
        self.asked = dict.fromkeys((pool.name for pool in quotas.pools), 0.0)
        self.got = dict(self.asked)

    def state_dict(self) -> dict[str, Any]:
        return {"asked": self.asked, "got": self.got}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.asked |= state_dict["asked"]
        self.got |= state_dict["got"]

    def mix(self) -> dict[str, Any]:
        """For each corpus, its share as asked for and as got, and what was filtered out."""
        total = max(sum(self.got.values()), 1e-9)
        return {
            p.name: {
                "asked": self.asked[p.name] / total,
                "got": self.got[p.name] / total,
                "filtered": p.filtered,
            }
            for p in self.quotas.pools
        }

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
        if ends_step(trainer, batch_idx) and trainer.global_step % self.every_steps == 0:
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
        rows = zip(batch.origins, batch.texts, outputs["hypotheses"], strict=True)
        for corpus, text, found in rows:
            score = Score.of(text, found.text, self.unscored_words[corpus])
            self.valid.add(corpus, {"errors": score.errors, "words": score.words})
        for cut in batch.skipped:  # or a disk's failure could look like progress
            self.valid.add(cut.corpus, {"errors": cut.words, "words": cut.words})

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        sums = self.valid.collect(trainer)
        wers = {
            f"{self.stage}/wer/{c}": 100 * s["errors"] / s["words"]
            for c, s in sums.items()
            if s["words"]
        }
        judged = [wers[tag] for c in self.judges if (tag := f"{self.stage}/wer/{c}") in wers]
        wers[f"{self.stage}/wer"] = fmean(judged or [100])
        self._log(trainer, _losses(self.stage, sums) | wers)
        self.validated_step = trainer.global_step

    def _log_training(self, trainer: pl.Trainer) -> None:
        sums = self.train.collect(trainer)
        totals: Counter[str] = Counter()
        for amounts in sums.values():
            totals.update(amounts)
        now, (since, first_step) = time.monotonic(), self._logged_at
        self._logged_at = now, trainer.global_step
        if totals["cuts"]:
            asked = self.quotas.shares(int(self.schedule.epoch)).tolist()
            for pool, share in zip(self.quotas.pools, asked, strict=True):
                self.asked[pool.name] += share * totals[self.unit]
                self.got[pool.name] += sums[pool.name][self.unit]
            shares = {f"mix/share/{c}": s[self.unit] / totals[self.unit] for c, s in sums.items()}
            figures = {
                "mix/padding": 1 - totals["input"] / totals["padded"],
                "train/step_seconds": (now - since) / max(1, trainer.global_step - first_step),
                "train/epoch": self.schedule.epoch,
                "train/learning_rate": self.schedule.learning_rate,
            }
            skipped = {f"skipped/cuts/{c}": float(n) for c, n in self.skips.counts.items()}
            skipped |= {f"skipped/steps/{c}": float(n) for c, n in self.skips.steps.items()}
            self._log(trainer, _losses("train", sums) | shares | figures | skipped)

    def _log(self, trainer: pl.Trainer, figures: dict[str, float]) -> None:
        self.latest |= figures
        for logger in trainer.loggers:
            logger.log_metrics(figures, trainer.global_step)


def _add_losses(tally: Tally, losses: Sequence[CorpusLosses]) -> None:
    for part in losses:
        # A step that is skipped for being not finite should not hide the others.
        values = part.values()
        is_finite = values.isfinite().all()
        names = ["loss", *(f"{term.name}_loss" for term in part.terms[1:])]
        amounts = dict(zip(names, values.where(is_finite, 0), strict=True))
        skipped = sum(term.skipped for term in part.terms)
        tally.add(part.corpus, {"frames": part.frames * is_finite, "skipped": skipped, **amounts})


def _losses(stage: str, sums: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """`loss` is that of a head's first output."""
    return {
        f"{stage}/{name}/{corpus}": amount / (1 if name == "skipped" else amounts["frames"])
        for corpus, amounts in sums.items()
        for name, amount in amounts.items()
        if amount and name.endswith(("loss", "skipped"))
    }
