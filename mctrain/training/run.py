"""One training run, from its config to its results."""

import json
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytorch_lightning as pl
import torch

from mctrain.config.schema import Config
from mctrain.config.trainer_arguments import limits
from mctrain.data.corpus import Corpus
from mctrain.data.noise import NOISE
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.evaluation.evaluate import Evaluation, evaluate
from mctrain.evaluation.results import write_results
from mctrain.files import write_text
from mctrain.models.checkpoint import FINAL_MODEL, read_checkpoint, unpack, write_checkpoint
from mctrain.models.recognizer import Recognizer
from mctrain.prepare.setup import Setup
from mctrain.prepare.transfer import inherit
from mctrain.reports.examples import write_examples
from mctrain.reports.page import write_report
from mctrain.reports.run_data import MIX
from mctrain.terminal import say
from mctrain.training.alignments import AlignmentExport
from mctrain.training.average import RunningAverage, adopt_best
from mctrain.training.checkpoints import LAST, Checkpoints
from mctrain.training.datamodule import MixDataModule
from mctrain.training.metrics import Metrics
from mctrain.training.module import MultiCorpusModule
from mctrain.training.probe import MemoryProbe
from mctrain.training.progress import ProgressDisplay
from mctrain.training.run_folder import check_folder, claim_folder, saved_at
from mctrain.training.schedule import Schedule
from mctrain.training.skips import Skips
from mctrain.training.summary import introduction, resumption
from mctrain.training.trainer import build_trainer, timer_of

_LITTLE_SECONDS = 1800


@dataclass(frozen=True)
class Outcome:
    evaluations: dict[str, Evaluation]
    validation_wer: float | None  # of the final model: the mean over the corpora


def train(config: Config) -> Outcome | None:
    """Train, or resume, and score the final model. Ranks other than the first return None."""
    folder = Path(config.run_dir)
    trainer = build_trainer(config)
    if trainer.is_global_zero:
        check_folder(config)
    found = saved_at(folder)
    last = folder / LAST if (folder / LAST).exists() else None
    model, data, lines = _resumed(config, last, trainer) if last else _new(config)
    # Faults in the plan or in a test set should show now, and not after hours.
    lines = [*introduction(model, data.prepared, config, trainer.world_size), *lines]
    final_sets = _final_sets(config, data)
    module = MultiCorpusModule(model, config)
    with claim_folder(config, found) if trainer.is_global_zero else nullcontext():
        if trainer.is_global_zero:
            say("\n".join([*lines, f"{'Resuming' if last else 'Training'} in {folder}"]))
        wer = _fit(trainer, module, data, last)
        if not trainer.is_global_zero:
            return None
        write_checkpoint(module.model_checkpoint(), folder / FINAL_MODEL)
        return Outcome(_score(model.to(trainer.strategy.root_device), final_sets, config), wer)


def _new(config: Config) -> tuple[Recognizer, MixDataModule, list[str]]:
    """The model, its data, and what there is to say of them."""
    data = _data(config, Setup.prepare(config))
    torch.manual_seed(config.seed)
    model = Recognizer(data.prepared.spec)
    if config.init_from:
        source = unpack(read_checkpoint(path := Path(config.init_from)), path)
        return model, data, list(inherit(model, source, config))
    if weights := model.spec.encoder.pretrained_state_dict():
        model.encoder.load_state_dict(weights)
        return model, data, ["The encoder starts from its pretrained weights"]
    model.input_mean[...], model.input_std[...] = data.input_statistics()
    is_little = sum(pool.seconds for pool in data.prepared.pools) < _LITTLE_SECONDS
    advice = "So little audio seldom teaches a new model. Try init_from=MODEL or encoder=wav2vec2"
    return model, data, [advice] if is_little else []


def _resumed(
    config: Config, last: Path, trainer: pl.Trainer
) -> tuple[Recognizer, MixDataModule, list[str]]:
    checkpoint = read_checkpoint(last)
    model = unpack(checkpoint, last)
    data = _data(config, Setup.prepare(config, model.spec))
    return model, data, list(resumption(checkpoint, data, trainer.world_size))


def _data(config: Config, setup: Setup) -> MixDataModule:
    if faults := list(setup.unknown_token_faults()):
        raise UserError("\n".join(faults))
    return MixDataModule(config, setup, limits(config.trainer).get("max_epochs"))


def _final_sets(config: Config, data: MixDataModule) -> list[Corpus]:
    """What was given to be scored must be whole. Cuts held out of training may be as bad as it."""
    sets = config.final_sets()
    corpora = [Corpus.for_evaluation(name, where, config.data) for name, where in sets.items()]
    for own, places in ((data.validation, config.validation_sets()), (corpora, sets)):
        for corpus in own:
            if not places[corpus.name].hold_out:
                corpus.check_files(data.loader.frontend)
    return corpora


def _fit(
    trainer: pl.Trainer, module: MultiCorpusModule, data: MixDataModule, last: Path | None
) -> float | None:
    """Leaves the final weights in the model, and returns their validation WER."""
    config, folder = module.config, Path(module.config.run_dir)
    cuts = {corpus.name: len(corpus.rows) for corpus in data.prepared.corpora}
    noise = {NOISE: len(data.loader.noise.corpus.rows)} if data.loader.noise else {}
    skips = Skips(config.skips, cuts | noise, folder)
    schedule = Schedule(config.optim, data.epochs, timer_of(trainer))
    metrics = Metrics(config, data.validation, schedule, skips, data.prepared.planner.quotas)
    average = RunningAverage()
    trainer.callbacks += [  # type: ignore[attr-defined]
        MemoryProbe(data.prepared.planner),
        schedule,
        skips,
        metrics,
        average,
        *([AlignmentExport(config.alignments, folder)] if config.alignments.every_steps else []),
        ProgressDisplay(metrics, bar=config.trainer.get("enable_progress_bar", True)),
        Checkpoints(folder, config.checkpoints, metrics),
    ]
    trainer.fit(module, datamodule=data, ckpt_path=last, weights_only=True)
    if trainer.is_global_zero:
        if last and not schedule.has_stepped:
            say("The run had already ended. To make it longer, raise the limit above")
        write_text(folder / MIX, json.dumps(metrics.mix()))
    if not trainer.enable_validation:
        return None
    wer, choice = adopt_best(trainer, module, metrics, average)
    if trainer.is_global_zero:
        say(f"The final model has {choice}, with a validation WER of {wer:.2f}%")
    return wer


def _score(model: Recognizer, corpora: list[Corpus], config: Config) -> dict[str, Evaluation]:
    """Writes the results and the report too."""
    folder, evaluations = Path(config.run_dir), {}
    for corpus in corpora:
        search = Search(model.head(config.final_sets()[corpus.name].head), SearchConfig())
        evaluations[corpus.name] = evaluate(model, corpus, search)
    write_results(evaluations, folder)
    write_examples(model, corpora, evaluations, folder)
    write_report([folder], folder / "report.html")
    return evaluations
