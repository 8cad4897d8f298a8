"""One training run, from its config to its results."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytorch_lightning as pl
import torch

from mctrain.data.corpus import Corpus
from mctrain.errors import UserError
from mctrain.inference.evaluation import Evaluation, evaluate, write_results
from mctrain.models.checkpoint import FINAL_MODEL, read_checkpoint, unpack, write_checkpoint
from mctrain.models.recognizer import Recognizer
from mctrain.terminal import say
from mctrain.training.checkpoints import LAST, Checkpoints
from mctrain.training.config import Config
from mctrain.training.datamodule import MixDataModule
from mctrain.training.introduction import introduction
from mctrain.training.metrics import Metrics
from mctrain.training.module import MultiCorpusModule
from mctrain.training.progress import ProgressDisplay
from mctrain.training.run_folder import check_folder, claim_folder
from mctrain.training.schedule import Schedule
from mctrain.training.setup import Setup
from mctrain.training.trainer import build_trainer, epoch_limit, timer_of


@dataclass(frozen=True)
class Outcome:
    evaluations: dict[str, Evaluation]
    validation_wer: float | None  # the mean over the corpora, at the end


def train(config: Config) -> Outcome | None:
    """Train, or resume, and score the final model. Ranks other than the first return None."""
    folder = Path(config.run_dir)
    trainer = build_trainer(config)
    if trainer.is_global_zero:
        check_folder(config)
    last = folder / LAST if (folder / LAST).exists() else None
    model, data = _model_and_data(config, last)
    # Faults in the plan or in a test set should show now, and not after hours.
    lines = introduction(model, data.prepared, config, trainer.world_size)
    final_sets = [Corpus.for_evaluation(n, s, config.data) for n, s in config.final_sets().items()]
    for corpus in (*data.validation, *final_sets):
        corpus.check_files(model.frontend)
    module = MultiCorpusModule(model, config)
    with claim_folder(config) if trainer.is_global_zero else nullcontext():
        if trainer.is_global_zero:
            say("\n".join([*lines, f"{'Resuming' if last else 'Training'} in {folder}"]))
        metrics = _fit(trainer, module, data, last)
        if not trainer.is_global_zero:
            return None
        write_checkpoint(module.model_checkpoint(), folder / FINAL_MODEL)
        model.to(trainer.strategy.root_device)
        evaluations = {c.name: evaluate(model, c, config.head_of(c.name)) for c in final_sets}
        write_results(evaluations, folder)
    return Outcome(evaluations, metrics.latest.get("valid/wer"))


def _model_and_data(config: Config, last: Path | None) -> tuple[Recognizer, MixDataModule]:
    resumed = unpack(read_checkpoint(last)) if last else None
    setup = Setup.prepare(config, resumed.spec if resumed else None)
    for corpus, rate in setup.unknown_rates.items():
        if rate > config.data.max_unknown_rate:
            raise UserError(
                f"{rate:.1%} of the tokens of corpus {corpus} are unknown to the tokenizer of head "
                f"{config.head_of(corpus)}. Change that head's tokenizer or text rules, or raise "
                f"data.max_unknown_rate from {config.data.max_unknown_rate}."
            )
    data = MixDataModule(config, setup, epoch_limit(config))
    if resumed:
        return resumed, data
    torch.manual_seed(config.seed)
    model = Recognizer(setup.spec)
    model.input_mean[...], model.input_std[...] = data.input_statistics()
    return model, data


def _fit(
    trainer: pl.Trainer, module: MultiCorpusModule, data: MixDataModule, last: Path | None
) -> Metrics:
    config = module.config
    schedule = Schedule(config.optim, data.epochs, timer_of(trainer))
    metrics = Metrics(config, data.validation, schedule)
    trainer.callbacks += [  # type: ignore[attr-defined]
        schedule,
        metrics,
        ProgressDisplay(metrics, bar=config.trainer.get("enable_progress_bar", True)),
        Checkpoints(Path(config.run_dir), config.checkpoints, metrics),
    ]
    trainer.fit(module, datamodule=data, ckpt_path=last, weights_only=True)
    if trainer.enable_validation and metrics.validated_step != trainer.global_step:
        trainer.validate(module, datamodule=data, verbose=False)
    return metrics
