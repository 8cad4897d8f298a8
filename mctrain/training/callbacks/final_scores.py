"""Scores the final model on all ranks, and writes the results and the report."""

import json
from collections.abc import Sequence
from pathlib import Path

import pytorch_lightning as pl

from mctrain.data.corpus import Corpus
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.evaluation.evaluate import Evaluation, decode_share, join_shares
from mctrain.evaluation.results import write_results
from mctrain.files import write_text
from mctrain.reports.examples import write_examples
from mctrain.reports.page import write_report
from mctrain.run_files import EXAMPLES, MIX, REPORT
from mctrain.training.distributed import from_all_ranks
from mctrain.training.module import MultiCorpusModule
from mctrain.training.run_folder import run_guard


class FinalScores(pl.Callback):
    """It comes after `FinalModel`. On the first rank, `evaluations` then has the scores.

    Args:
        folder: The run folder.
        corpora: The sets to score, each from `Corpus.for_evaluation`.
    """

    def __init__(self, folder: Path, corpora: Sequence[Corpus]) -> None:
        self.folder, self.corpora = folder, corpora
        self.evaluations: dict[str, Evaluation] = {}

    def on_fit_end(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        model = module.model.to(trainer.strategy.root_device)
        for corpus in self.corpora:
            search = Search(model.head(corpus.where.head if corpus.where else None), SearchConfig())
            share = decode_share(model, corpus, search, trainer.global_rank, trainer.world_size)
            shares = from_all_ranks(trainer, share)
            if trainer.is_global_zero:
                self.evaluations[corpus.name] = join_shares(model, corpus, search, shares)
        if trainer.is_global_zero:
            with run_guard(self.folder):
                self._write(module)

    def _write(self, module: MultiCorpusModule) -> None:
        folder, has_examples = self.folder, module.config.report.examples
        write_text(folder / MIX, json.dumps(module.monitor.metrics.mix()))
        write_results(self.evaluations, folder)
        if has_examples:
            write_examples(module.model, self.corpora, self.evaluations, folder)
        else:
            (folder / EXAMPLES).unlink(missing_ok=True)
        write_report([folder], folder / REPORT, has_examples)
