"""One training run in a run folder, from its config to its results."""

import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers.logger import DummyLogger
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from mctrain.config.schema import Config
from mctrain.data.corpus import Corpus
from mctrain.data.source import source_list
from mctrain.errors import UserError
from mctrain.evaluation.evaluate import Evaluation
from mctrain.evaluation.results import result_paths
from mctrain.files import atomic_writer
from mctrain.models.checkpoint import read_checkpoint
from mctrain.prepare.evaluation_sets import final_corpora
from mctrain.prepare.model import initial_model
from mctrain.run_files import EXAMPLES, FINAL_MODEL, LAST, MIX, REPORT
from mctrain.terminal import say
from mctrain.training import run_folder
from mctrain.training.callbacks import (
    AlignmentExport,
    Checkpoints,
    DataWaitNotice,
    FinalModel,
    FinalScores,
    Hyperparameters,
    MemoryProbe,
    ProgressDisplay,
)
from mctrain.training.datamodule import MixDataModule
from mctrain.training.module import MultiCorpusModule
from mctrain.training.preflight import check_parts
from mctrain.training.signals import Stopped, relayed_signals
from mctrain.training.summary import describe_resuming, describe_run
from mctrain.training.trainer import Loggers, build_trainer


@dataclass(frozen=True)
class Outcome:
    evaluations: dict[str, Evaluation]  # of the final model, by the set's name
    validation_wer: float | None  # of the final model: the mean over the corpora


def train(
    config: Config,
    callbacks: Sequence[pl.Callback] = (),
    logger: Loggers = None,
    overwrite: bool = False,
) -> Outcome | None:
    """Train in `config.run_dir`, or resume the run there, and score the final model.

    Args:
        config: From `mctrain.load_config`.
        callbacks: Lightning callbacks, beside those that the config names.
        logger: One or several Lightning loggers in place of the config's, or False for none.
        overwrite: Whether files in the run folder that mctrain did not write may be replaced.

    Returns:
        The scores. Ranks other than the first, and a `fast_dev_run`, give None.

    Raises:
        Stopped: A signal such as Ctrl-C came, and the run is saved.
    """
    folder, trainer = Path(config.run_dir), build_trainer(config, callbacks, logger)
    is_first, is_trial = trainer.is_global_zero, bool(trainer.fast_dev_run)  # type: ignore[attr-defined]
    if is_first and not is_trial:
        run_folder.check_folder(folder)
    seen = run_folder.saved_at(folder)
    resumed = read_checkpoint(folder / LAST) if seen and not is_trial else None
    changes = run_folder.changed_settings(config, resumed) if resumed else []
    data = MixDataModule(config, resumed)
    model, origin = initial_model(data.prepared)
    module = MultiCorpusModule(model, data)
    check_parts(trainer, module)
    # Faults in the plan or in a test set should show now, and not after hours.
    scored, unscored = final_corpora(data.prepared)
    lines = [*describe_run(model, data, trainer.world_size), *origin, *unscored]
    if resumed:
        module.run_id = resumed["training"]["run_id"]
        lines += describe_resuming(resumed, changes, data, trainer.world_size)
    if is_trial:
        _try_out(trainer, module, lines)
        return None
    if is_first:
        outputs = [folder / name for name in (FINAL_MODEL, EXAMPLES, MIX, REPORT)]
        outputs += result_paths((corpus.name for corpus in scored), folder)
        run_folder.check_outputs(folder, outputs, _inputs(config), overwrite)
    step = resumed["global_step"] if resumed else 0
    with run_folder.claim_folder(config, module.run_id, step, seen) if is_first else nullcontext():
        if is_first:
            say("\n".join([*lines, f"{'Resuming' if resumed else 'Training'} in {folder}"]))
        with _finishing_wandb() if logger in (None, True) else nullcontext():
            return _fit(trainer, module, scored, folder / LAST if resumed else None)


@contextmanager
def _finishing_wandb() -> Iterator[None]:
    """Lightning leaves a W&B run open, and the next job of a sweep would log into it."""
    earlier, exit_code = getattr(sys.modules.get("wandb"), "run", None), 1
    try:
        yield
        exit_code = 0
    finally:
        if (run := getattr(sys.modules.get("wandb"), "run", None)) and run is not earlier:
            run.finish(exit_code)


def _fit(
    trainer: pl.Trainer, module: MultiCorpusModule, scored: list[Corpus], last: Path | None
) -> Outcome | None:
    config, folder = module.config, Path(module.config.run_dir)
    has_bar = config.trainer.get("enable_progress_bar", True) and not trainer.progress_bar_callback
    with TemporaryDirectory() as scratch:
        ending = Path(scratch, "ending")
        trainer.callbacks += [  # type: ignore[attr-defined]
            Hyperparameters(),
            MemoryProbe(),
            *([AlignmentExport(folder)] if config.alignments.every_steps else []),
            ProgressDisplay(has_bar),
            DataWaitNotice(),
            FinalModel(folder),
            Checkpoints(folder),
            _ReportingScores(folder, scored, ending),
        ]
        try:
            with relayed_signals(trainer):
                trainer.fit(module, datamodule=module.data, ckpt_path=last, weights_only=True)
        except (ProcessExitedException, ProcessRaisedException):
            if not ending.exists():
                raise
        outcome = pickle.loads(ending.read_bytes()) if ending.exists() else None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


class _ReportingScores(FinalScores):
    """Leaves how the run ended in a file, since `ddp_spawn` trains in other processes."""

    def __init__(self, folder: Path, corpora: list[Corpus], ending: Path) -> None:
        super().__init__(folder, corpora)
        self.ending = ending

    def on_fit_end(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        super().on_fit_end(trainer, module)
        if trainer.is_global_zero:
            if not module.has_trained:
                say("The run had already ended. To make it longer, raise the limit above")
            wer = trainer.callback_metrics.get("final/wer")
            outcome = Outcome(self.evaluations, None if wer is None else float(wer))
            self.ending.write_bytes(pickle.dumps(outcome))

    def on_exception(self, trainer: pl.Trainer, module: MultiCorpusModule, error: Any) -> None:
        if isinstance(error, UserError | Stopped):
            plain = error if isinstance(error, Stopped) else UserError(str(error))
            with atomic_writer(self.ending) as file:
                pickle.dump(plain, file)


def _try_out(trainer: pl.Trainer, module: MultiCorpusModule, lines: list[str]) -> None:
    """A few batches of training and of validation, which leave no file."""
    if trainer.is_global_zero:
        say("\n".join(lines))
    trainer.loggers = [DummyLogger()]  # some callbacks refuse to start without one
    trainer.callbacks.append(ProgressDisplay(bar=False))  # type: ignore[attr-defined]
    trainer.fit(module, datamodule=module.data)
    if trainer.is_global_zero:
        say(f"fast_dev_run got through {trainer.global_step} step(s), and saved nothing")


def _inputs(config: Config) -> Iterator[Path]:
    for corpus in config.corpora.values():
        for sources in (corpus.train, corpus.valid, corpus.test):
            yield from (Path(source.path) for source in source_list(sources))
