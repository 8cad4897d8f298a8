"""The LightningModule: it runs the encoder once, and gives each head its rows."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pytorch_lightning as pl
import torch

from mctrain.config.schema import Config
from mctrain.data.batch import Batch
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.models.checkpoint import Checkpoint, pack
from mctrain.models.encoder import Chunking
from mctrain.models.recognizer import Recognizer
from mctrain.training.objectives import Rows, Step, Term, head_terms, weighted_sum
from mctrain.training.optimizer import build_optimizer


@dataclass(frozen=True)
class CorpusLosses:
    """The terms of the loss on one corpus's rows of a batch."""

    corpus: str
    rows: torch.Tensor  # their places in the batch
    terms: list[Term]
    frames: int

    def values(self) -> torch.Tensor:
        """One for each term, without gradients."""
        return torch.stack([term.value.detach() for term in self.terms])


class MultiCorpusModule(pl.LightningModule):
    def __init__(self, model: Recognizer, config: Config) -> None:
        super().__init__()
        self.model, self.config = model, config
        self.head_configs = config.head_configs()
        # A fixed divisor weighs every frame alike, whatever batch or rank it falls in.
        self.full_batch_frames = config.batch.max_seconds / model.encoder.frame_seconds
        self.keeps_paths = False  # whether the next step's losses come with their best paths
        # A rank with nothing to learn from joins the backward pass through this, and moves nothing.
        self.anchor = torch.nn.Parameter(torch.zeros(()))
        if config.freeze_encoder is True:
            model.encoder.requires_grad_(False)

    def training_step(self, batch: Batch) -> dict[str, Any]:
        frozen_steps = self.config.freeze_encoder
        is_frozen = frozen_steps is True or self.global_step < frozen_steps
        if self.model.encoder.training == is_frozen:
            self.model.encoder.train(not is_frozen)
        with torch.set_grad_enabled(not is_frozen):
            rows = self._encode(batch, self.model.encoder.sample_chunking())
        losses = list(self._losses(batch, rows, self.global_step))
        total = weighted_sum(term for part in losses for term in part.terms)
        loss = 0 * self.anchor if total is None else total / self.full_batch_frames
        return {"loss": loss, "losses": losses}

    def hardest_loss(self, batch: Batch) -> torch.Tensor | None:
        """As it will be once all warm-ups are over."""
        losses = self._losses(batch, self._encode(batch), sys.maxsize)
        return weighted_sum(term for part in losses for term in part.terms)

    def validation_step(self, batch: Batch) -> dict[str, Any]:
        """A validation batch is of one corpus."""
        rows = self._encode(batch)
        hypotheses = []
        if batch.origins:
            head = self.model.head(self.config.head_of(batch.origins[0]))
            hypotheses = Search(head, SearchConfig(beam=1))(rows.encoded, rows.frame_lengths)
        return {
            "losses": list(self._losses(batch, rows, self.global_step)),
            "hypotheses": hypotheses,
        }

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return build_optimizer(self.model, self.config.optim)

    def on_train_start(self) -> None:
        strategy, step = self.trainer.strategy, self.global_step
        if strategy.reduce_boolean_decision(step != strategy.broadcast(step), all=False):
            raise UserError("the ranks found different checkpoints. All nodes must share run_dir.")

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
        checkpoint["state_dict"].setdefault("anchor", self.anchor)
        loop, steps = self.trainer.fit_loop.epoch_loop, checkpoint["global_step"]
        loop.automatic_optimization.optim_progress.optimizer.step.total.completed = steps
        loop.batch_progress.total.ready = steps * self.trainer.accumulate_grad_batches

    def _encode(self, batch: Batch, chunking: Chunking | None = None) -> Rows:
        encoded, frame_lengths = self.model(batch.inputs, batch.input_lengths, chunking)
        return Rows(encoded, frame_lengths, batch.loudness, batch.targets, batch.target_lengths)

    def _losses(self, batch: Batch, rows: Rows, step: int) -> Iterator[CorpusLosses]:
        """A head with no rows is not run, so it gets no gradient and the optimiser skips it."""
        feasible = rows.feasible()
        for corpus, numbers in batch.rows_by_origin().items():
            if len(numbers := numbers[feasible[numbers]]):
                own = rows.select(numbers)
                head = self.model.head(self.config.head_of(corpus))
                known = Step(step, self.head_configs[head.name], self.config.loss, self.keeps_paths)
                terms = head_terms(head, own, known)
                yield CorpusLosses(corpus, numbers, terms, int(own.frame_lengths.sum()))
