"""The LightningModule: a shared encoder and its heads, under any Trainer."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec
import torch
from pytorch_lightning.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from torch.optim.lr_scheduler import ReduceLROnPlateau

from mctrain.config.schema import Config
from mctrain.config.trainer_arguments import NO_MPS
from mctrain.data.batch import Batch
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError, require
from mctrain.migrations import upgrade_checkpoint
from mctrain.models.checkpoint import Checkpoint, pack, spec_of, write_checkpoint
from mctrain.models.recognizer import Recognizer
from mctrain.prepare.evaluation_sets import final_sets
from mctrain.prepare.model import initial_model
from mctrain.terminal import say
from mctrain.training.datamodule import MixDataModule
from mctrain.training.distributed import match_gradient_strides
from mctrain.training.fast_path.start import start_fast_path
from mctrain.training.lightning_internals import set_progress
from mctrain.training.metrics import Figures
from mctrain.training.monitor import VALID, log, publish
from mctrain.training.optim import building
from mctrain.training.records import detached
from mctrain.training.run_length import RunLength
from mctrain.training.step import TrainingStep
from mctrain.training.summary import unused_trainer_settings

_AUTOCAST = {"32-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
_NAME_CODE = ("optimizer", "scheduler", "logger", "callbacks", "strategy")  # so are never stored


class MultiCorpusModule(TrainingStep):
    """Trains `model` on the mix of `data`, and validates it. It needs no callback.

    `TrainingStep` has the optimiser step. This class adds what happens before, between and after.

    Args:
        model: With its initial weights. `from_config` makes it.
        data: The DataModule that the Trainer is given too.
    """

    def __init__(self, model: Recognizer, data: MixDataModule) -> None:
        super().__init__(model, data)
        self.run_id: str | None = uuid.uuid4().hex[:16]
        self._resumed: Checkpoint | None = None
        self._is_wer_new = False
        self._freeze_what_has_no_loss()
        if self.config.step.activation_checkpointing:
            model.encoder.checkpoint_activations()

    @classmethod
    def from_config(cls, config: Config, data: MixDataModule) -> Self:
        """A module with the model that `config` describes.

        Args:
            config: From `mctrain.load_config`.
            data: Made from the same config. It gives the tokenizers and the features' statistics.
        """
        if config != data.config:
            raise UserError("data was made from another config. Give both the same one.")
        return cls(initial_model(data.prepared)[0], data)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to `path`, for `mctrain.load` and the commands. Only rank 0 writes."""
        if not self._trainer or self.trainer.is_global_zero:
            write_checkpoint(self.model_checkpoint(), Path(path).expanduser())

    def model_checkpoint(self) -> Checkpoint:
        setup = self.data.prepared
        return pack(self.model, final_sets(setup)) | {"split": setup.hold_outs.split.stored()}

    def setup(self, stage: str) -> None:
        trainer, strategy = self.trainer, self.trainer.strategy
        if trainer.datamodule is not self.data:  # type: ignore[attr-defined]
            raise UserError(f"give {stage}() this module's own MixDataModule, as datamodule=.")
        if strategy.root_device.type == "mps":
            raise UserError(NO_MPS)
        is_whole = isinstance(strategy, DDPStrategy | SingleDeviceStrategy)
        is_whole &= not isinstance(strategy, DeepSpeedStrategy)
        require(is_whole, "trainer.strategy", "a kind of DDP", type(strategy).__name__)
        choices = " or ".join(_AUTOCAST)
        require(trainer.precision in _AUTOCAST, "trainer.precision", choices, trainer.precision)
        if stage == "fit":
            self.batches_done = 0

    def configure_optimizers(self) -> Any:
        optimizer = building.build_optimizer(self, self.config)
        scheduler = building.build_scheduler(optimizer, self.config)
        if self._resumed:
            building.restore(scheduler, self, self.config, self._resumed)
            self._resumed = None
        settings = {"scheduler": scheduler, "interval": "step", "strict": False}
        if isinstance(scheduler, ReduceLROnPlateau):
            settings["monitor"] = f"{VALID}/wer"
        return {"optimizer": optimizer, "lr_scheduler": settings}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()
        elif self._is_wer_new:
            scheduler.step(metric)
            self._is_wer_new = False

    def on_fit_start(self) -> None:
        """The graphs are captured now, before any loader runs."""
        trainer, strategy, data = self.trainer, self.trainer.strategy, self.data
        step = self.global_step
        if strategy.reduce_boolean_decision(step != strategy.broadcast(step), all=False):
            raise UserError("the ranks found different checkpoints. All nodes must share run_dir.")
        if trainer.is_global_zero and (note := unused_trainer_settings(self.config, trainer)):
            say(note)
        if trainer.world_size > 1:
            match_gradient_strides(self)
        self.run_length = RunLength(trainer)
        self.monitor.start(trainer)
        batches = self.run_length.batches_left(data.epoch_batches())
        optimizer, dtype = trainer.optimizers[0], _AUTOCAST[trainer.precision]
        self.fast_path = start_fast_path(
            data.prepared, self.model, optimizer, data.first_batch, batches, dtype
        )
        data.packer = self.fast_path.packer if self.fast_path else None

    def on_train_start(self) -> None:
        self.monitor.start(self.trainer)

    def on_train_end(self) -> None:
        publish(self.trainer, self.training_figures(self.global_step), self.global_step)
        self.monitor.faults.finish(self.global_step)
        if self.fast_path:
            self.fast_path.close()
        self.fast_path = self.data.packer = None

    def on_validation_start(self) -> None:
        self.monitor.settle(self.trainer)
        self.monitor.begin_validation()

    def validation_step(self, batch: Batch) -> dict[str, Any]:
        """A validation batch is of one corpus, and is decoded by greedy search."""
        rows, hypotheses = self.encode(batch), []
        if batch.origins:
            head = self.model.head(self.config.head_of(batch.origins[0]))
            hypotheses = Search(head, SearchConfig(beam=1))(rows.encoded, rows.frame_lengths)
        losses = detached(self.losses(batch, rows, self.global_step))
        self.monitor.validation.add(batch, losses, hypotheses)
        return {"losses": losses, "hypotheses": hypotheses}

    def on_validation_epoch_end(self) -> None:
        log(self, self.monitor.end_validation(self.trainer), self.global_step)
        self._is_wer_new = not self.trainer.sanity_checking

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """In eval mode and without gradients. Afterwards each part has the mode that it had."""
        modes = {part: part.training for part in self.modules()}
        self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for part, mode in modes.items():
                part.training = mode

    def validate_now(self, stage: str = VALID) -> Figures:
        """Validate outside Lightning's loop, on all ranks, and log the figures as `stage`."""
        trainer, limit = self.trainer, self.trainer.limit_val_batches
        with self.evaluating():
            self.on_validation_start()
            for number, batch in enumerate(self.data.val_dataloader()):
                if isinstance(limit, int) and number == limit:
                    break
                with trainer.precision_plugin.val_step_context():
                    self.validation_step(batch.to(self.model.device))
        publish(trainer, figures := self.monitor.end_validation(trainer, stage), self.global_step)
        return figures

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Any checkpoint that Lightning writes is a whole model, and can be resumed."""
        self.monitor.settle(self.trainer)
        del checkpoint["loops"]
        checkpoint.update(self.model_checkpoint())
        if "optimizer_states" in checkpoint and self.trainer.optimizers:
            settings = _without_code(msgspec.to_builtins(self.config))
            checkpoint["training"] = self.monitor.state_dict() | {
                "run_id": self.run_id,
                "settings": settings | {"trainer": _without_code(self.config.trainer)},
                "epoch": self.data.epoch,
                "batches": self.batches_done,
                "optimizer": building.describe(self.trainer.optimizers[0], self, self.config),
            }

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        upgrade_checkpoint(checkpoint)
        tokenizers = [
            [h.tokenizer for h in s.heads] for s in (spec_of(checkpoint), self.model.spec)
        ]
        if tokenizers[0] != tokenizers[1]:
            raise UserError(
                "the checkpoint has other heads or tokenizers than this module. Make the data with "
                "MixDataModule(config, resumed=mctrain.read_checkpoint(path))."
            )
        if self.trainer.state.fn != "fit":
            return
        if not (state := checkpoint.get("training")):
            raise UserError("the checkpoint holds only a model. To train it on, use init_from.")
        self.run_id, self.batches_done = state["run_id"], state["batches"]
        self.monitor.load_state_dict(state)
        epoch, limit = state["epoch"], self.trainer.max_epochs or 0
        if 0 < limit < epoch:  # a run whose limit has been lowered has ended, and is no error
            epoch = limit
        set_progress(self.trainer, epoch, checkpoint["global_step"], self.batches_done)
        # `configure_optimizers` restores these, since the settings may have changed.
        self._resumed = dict(checkpoint)
        checkpoint.update(optimizer_states=[], lr_schedulers=[])

    def _freeze_what_has_no_loss(self) -> None:
        settings, taught = self.config.head_configs(), self.config.taught_heads()
        if self.config.freeze_encoder is True:
            self.model.encoder.requires_grad_(False)
        for head in map(self.model.head, (spec.name for spec in self.model.spec.heads)):
            if head.name not in taught or not (config := settings[head.name]).weight:
                head.requires_grad_(False)
                continue
            for name, part in (*head.outputs.items(), ("timing", head.timing)):
                if part is not None and not getattr(config, name).weight:
                    part.requires_grad_(False)
            for name, objective in head.objectives.items():
                if not config.objective_weight(name):
                    objective.requires_grad_(False)


def _without_code(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _NAME_CODE}
