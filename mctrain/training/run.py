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
from mctrain.models.frame_output import FrameOutput
from mctrain.models.recognizer import Recognizer
from mctrain.terminal import say
from mctrain.training.checkpoints import LAST, Checkpoints
from mctrain.training.config import Config
from mctrain.training.datamodule import MixDataModule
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
    data.prepared.planner.check(trainer.world_size)
    final_sets = [Corpus.for_evaluation(n, s, config.data) for n, s in config.final_sets().items()]
    module = MultiCorpusModule(model, config)
    with claim_folder(config) if trainer.is_global_zero else nullcontext():
        if trainer.is_global_zero:
            _introduce(model, data.prepared, config, resuming=bool(last))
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


def _introduce(model: Recognizer, setup: Setup, config: Config, resuming: bool) -> None:
    shares = setup.planner.quotas.shares(0)
    for pool, share in zip(setup.planner.pools, shares, strict=True):
        filtered = "".join(f"; {n:,} left out: {reason}" for reason, n in pool.filtered.items())
        say(
            f"{pool.name}: {len(pool.rows):,} cuts, {pool.seconds / 3600:,.2f} hours, {share:.0%} "
            f"of the mix, {setup.unknown_rates[pool.name]:.1%} unknown tokens{filtered}"
        )
    for head in config.head_configs():
        for output in model.head(head).outputs.values():
            if isinstance(output, FrameOutput) and output.denominator:
                graph = output.denominator.trellis.graph
                say(f"{head}: the denominator has {graph.states:,} states, {graph.arcs:,} arcs")
    millions = sum(weights.numel() for weights in model.parameters()) / 1e6
    say(f"{'Resuming' if resuming else 'Training'} {millions:.1f} M parameters in {config.run_dir}")
