"""One optimiser step: the rate, the loss, the guard against bad gradients, clipping, the update.

Nothing here waits for the device or for another rank, except at a logging step.
"""

from collections.abc import Callable, Iterator
from typing import Any, cast

import pytorch_lightning as pl
import torch
from pytorch_lightning.core.optimizer import LightningOptimizer
from torch import Tensor, nn
from torch.optim import Optimizer

from mctrain.data.batch import Batch
from mctrain.errors import UserError
from mctrain.models.encoder import Chunking, Encoder
from mctrain.models.objective import Rows
from mctrain.models.recognizer import Recognizer
from mctrain.training.datamodule import MixDataModule
from mctrain.training.fast_path.start import FastPath
from mctrain.training.monitor import Monitor, log
from mctrain.training.objectives import HeadLosses, Step, batch_losses, weighted_sum
from mctrain.training.optim import Schedule
from mctrain.training.records import BatchRecord, StepRecord
from mctrain.training.run_length import RunLength
from mctrain.training.stored_outputs import StoredOutputs

_DEFAULT_LOG_STEPS = 50  # for a Trainer that logs never: faults are still counted


class TrainingStep(pl.LightningModule):
    """The part of `MultiCorpusModule` that runs for each batch, in the order of its hooks."""

    run_length: RunLength

    def __init__(self, model: Recognizer, data: MixDataModule) -> None:
        super().__init__()
        self.model, self.data, self.config = model, data, data.config
        self.monitor = Monitor(data)
        self.fast_path: FastPath | None = None
        self.stored_outputs = StoredOutputs.if_constant(model, data.config)
        # It always has a gradient, of 0, so that a batch with nothing to learn from is a step too.
        self.anchor = nn.Parameter(torch.zeros(()))
        self.batches_done = 0  # over the whole run
        self.has_trained = False  # in this process
        self.run_done = 0.0  # the share of the run that is over
        self.is_between_steps = True  # whether no gradient is half accumulated
        self.keeps_paths = False  # whether the next batch's losses come with their best paths
        self._batches: list[BatchRecord] = []  # of this step
        self._norm, self._rate = torch.zeros(()), 0.0

    @property
    def is_encoder_frozen(self) -> bool:
        return self.config.freeze_encoder is True or self.global_step < self.config.freeze_encoder

    @property
    def _ddp_params_and_buffers_to_ignore(self) -> list[str]:
        """DDP reads this. It would otherwise broadcast the constant buffers for each batch."""
        return [name for name, _ in self.named_buffers()]

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.batches_done += 1
        self.has_trained, self.is_between_steps = True, False
        if batch.position:
            self.data.mark_used(batch.position, self.trainer.is_last_batch)
            torch.manual_seed(batch.position.seed)  # so that a resumed run repeats the dropout
        self.run_done = self.run_length.begin_batch(batch.position)
        if isinstance(schedule := self.lr_schedulers(), Schedule):
            schedule.seek(self.global_step, self.run_done)

    def training_step(self, batch: Batch) -> dict[str, Any]:
        is_frozen, encoder = self.is_encoder_frozen, self.model.encoder
        if encoder.training == is_frozen:
            encoder.train(not is_frozen)
        with torch.set_grad_enabled(not is_frozen):
            rows = self.encode(batch, encoder.sample_chunking())
        losses = self.losses(batch, rows, self.global_step, self.keeps_paths)
        self._batches.append(record := BatchRecord.of(batch, losses))
        # A fixed divisor weighs every frame alike, whatever batch or rank it falls in.
        scale = encoder.frame_seconds / self.config.batch.max_seconds
        total = weighted_sum((term for head in losses for term in head.terms), scale)
        loss = 0 * self.anchor if total is None else total.add(self.anchor, alpha=0)
        if self._trainer and self.trainer.world_size > 1:
            loss = _Visit.apply(loss, *(p for p in self.model.parameters() if p.requires_grad))
        return {"loss": loss, "losses": record.losses}

    def encode(self, batch: Batch, chunking: Chunking | None = None) -> Rows:
        """Run the encoder on a batch that is on the device."""
        if batch.packing and self.fast_path:
            encoded = self.fast_path.encoder(batch, chunking, self.model.encoder.training)
            lengths = self.model.encoder.output_lengths(batch.input_lengths)
        elif self.stored_outputs and batch.origins:
            encoded = self.stored_outputs(batch)
            lengths = self.model.encoder.output_lengths(batch.input_lengths)
        else:
            encoded, lengths = self.model(batch.inputs, batch.input_lengths, chunking)
            _check_shape(self.model.encoder, encoded, lengths)
        return Rows(encoded, lengths, batch.loudness, batch.targets, batch.target_lengths)

    def losses(
        self, batch: Batch, rows: Rows, step: int, keeps_paths: bool = False
    ) -> list[HeadLosses]:
        """Each head's losses on the encoded `rows` of `batch`, with the warm-ups of `step`."""
        known = Step(step, self.config.loss, keeps_paths)
        return batch_losses(self.model, self.config, batch.origins, rows, known)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with self.model.for_varied_shapes():
            loss.backward(*args, **kwargs)

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """The gradients are by now the same on all ranks. Their norm is taken once."""
        if self.trainer.world_size > 1:  # DDP gave zeros, on which momentum and decay would act
            for part in self._idle_parts():
                part.zero_grad(set_to_none=True)
        skips_on_device = getattr(optimizer, "_step_supports_amp_scaling", False)
        if skips_on_device and (scaler := getattr(self.trainer.precision_plugin, "scaler", None)):
            scaler.unscale_(optimizer)  # which Lightning leaves to such an optimiser
        parameters = [p for p in self.parameters() if p.grad is not None]
        self._norm = norm = nn.utils.get_total_norm([cast(Tensor, p.grad) for p in parameters])
        if gradient_clip_val is None:
            gradient_clip_val = self.config.trainer.get("gradient_clip_val")
        if gradient_clip_val and gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(parameters, gradient_clip_val)
        elif gradient_clip_val:
            nn.utils.clip_grads_with_norm_(parameters, gradient_clip_val, norm)
        is_skipped = ~((norm > 0) & (norm < torch.inf))
        if skips_on_device:
            optimizer.found_inf = is_skipped.float()  # type: ignore[attr-defined]
        elif is_skipped:
            optimizer.zero_grad(set_to_none=True)

    def optimizer_step(
        self,
        epoch: int,
        batch_idx: int,
        optimizer: Optimizer | LightningOptimizer,
        optimizer_closure: Callable[[], Any] | None = None,
    ) -> None:
        optimizer.step(optimizer_closure)  # the last batch, the backward pass, clipping, the update
        vars(self.trainer.optimizers[0]).pop("found_inf", None)
        step, self.is_between_steps = self.global_step + 1, True
        self.monitor.pending.append(StepRecord(step, self._batches, self._norm))
        self._batches, self._rate = [], float(optimizer.param_groups[-1]["lr"])
        if is_last := self.run_length.end_step(step):
            self.trainer.should_stop = True  # at which Lightning validates once more
        if is_last or step % (self.trainer.log_every_n_steps or _DEFAULT_LOG_STEPS) == 0:  # type: ignore[attr-defined]
            log(self, self.training_figures(step), step)

    def training_figures(self, step: int) -> dict[str, float]:
        """The figures since the last logging step. All ranks must call this."""
        extra = {"train/epoch": self.run_length.epoch, "train/learning_rate": self._rate}
        return self.monitor.training_figures(self.trainer, step, extra)

    def _idle_parts(self) -> Iterator[nn.Module]:
        """Those that no rank trains in this step. Each knows that from the plan."""
        positions = (record.batch.position for record in self._batches)
        corpora = {name for position in positions if position for name in position.step_corpora}
        busy = set(map(self.config.head_of, corpora))
        yield from (head for head in self.model.heads if head.name not in busy)
        if self.is_encoder_frozen:
            yield self.model.encoder


def _check_shape(encoder: Encoder, encoded: Tensor, lengths: Tensor) -> None:
    """A plug-in's mistake would otherwise show deep inside a loss."""
    shape, frames = tuple(encoded.shape), max(lengths.tolist(), default=0)
    if shape[::2] != (len(lengths), encoder.width) or shape[1] < frames:
        wanted = len(lengths), frames, encoder.width
        raise UserError(
            f"{type(encoder).__name__} must return (B, T, D) = {wanted}, by its output_lengths "
            f"and width, but returns {shape}."
        )


class _Visit(torch.autograd.Function):
    """Passes a loss on, and has its backward pass reach `parameters` with no gradient.

    DDP then needs no search for unused parameters, which waits for the device.
    """

    @staticmethod
    def forward(ctx: Any, loss: Tensor, *parameters: Tensor) -> Tensor:
        ctx.count = len(parameters)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad, *[None] * ctx.count
