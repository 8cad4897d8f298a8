"""The LightningModule: it runs the encoder once, and gives each head its rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pytorch_lightning as pl
import torch

from mctrain.data.batch import Batch
from mctrain.inference.search import search
from mctrain.models.checkpoint import Checkpoint, pack
from mctrain.models.recognizer import Recognizer
from mctrain.training.config import Config
from mctrain.training.objective import Rows, Term, head_terms, weighted_sum
from mctrain.training.optimizer import build_optimizer


@dataclass(frozen=True)
class CorpusLosses:
    """The terms of the loss on one corpus's rows of a batch."""

    corpus: str
    terms: list[Term]
    frames: int


class MultiCorpusModule(pl.LightningModule):
    def __init__(self, model: Recognizer, config: Config) -> None:
        super().__init__()
        self.model, self.config = model, config
        self.head_configs = config.head_configs()
        # A fixed divisor weighs every frame alike, whatever batch or rank it falls in.
        self.full_batch_frames = config.batch.max_seconds / model.encoder.frame_seconds

    def training_step(self, batch: Batch) -> dict[str, Any]:
        losses = list(self._losses(batch, self._encode(batch)))
        total = weighted_sum(term for part in losses for term in part.terms)
        if total is None:  # a rank with nothing to learn from must still join the backward pass
            total = 0 * next(self.parameters()).sum()
        return {"loss": total / self.full_batch_frames, "losses": losses}

    def validation_step(self, batch: Batch) -> dict[str, Any]:
        """A validation batch is of one corpus."""
        rows = self._encode(batch)
        hypotheses = []
        if batch.origins:
            head = self.model.head(self.config.head_of(batch.origins[0]))
            hypotheses = search(head, rows.encoded, rows.frame_lengths)
        return {"losses": list(self._losses(batch, rows)), "hypotheses": hypotheses}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return build_optimizer(self.model, self.config.optim)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if batch.position:  # dropout follows the plan too, so a resumed run repeats it
            torch.manual_seed(batch.position.seed)

    def model_checkpoint(self) -> Checkpoint:
        return pack(self.model, self.config.final_sets())

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        # The data module knows where the run stands. Lightning's counters would only disagree.
        del checkpoint["loops"]
        checkpoint.update(self.model_checkpoint(), epoch=0)

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Restore the two counts that carry on: steps, and the batches that time validation."""
        loop, steps = self.trainer.fit_loop.epoch_loop, checkpoint["global_step"]
        loop.automatic_optimization.optim_progress.optimizer.step.total.completed = steps
        loop.batch_progress.total.ready = steps * self.trainer.accumulate_grad_batches

    def _encode(self, batch: Batch) -> Rows:
        encoded, frame_lengths = self.model(batch.inputs, batch.input_lengths)
        return Rows(encoded, frame_lengths, batch.targets, batch.target_lengths)

    def _losses(self, batch: Batch, rows: Rows) -> Iterator[CorpusLosses]:
        """A head with no rows is not run, so it gets no gradient and the optimiser skips it."""
        feasible = rows.feasible()
        for corpus, numbers in batch.rows_by_origin().items():
            if len(numbers := numbers[feasible[numbers]]):
                own = rows.select(numbers)
                head = self.model.head(self.config.head_of(corpus))
                settings = self.head_configs[head.name]
                terms = head_terms(head, own, settings, self.config.loss, self.global_step)
                yield CorpusLosses(corpus, terms, int(own.frame_lengths.sum()))
