"""Scores the pretrained head before and after training, which shows what the encoder forgot."""

from collections import Counter

import pytorch_lightning as pl

from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.evaluation.scoring_rules import ScoringRules
from mctrain.models.head import PRETRAINED
from mctrain.terminal import say
from mctrain.training.distributed import from_all_ranks
from mctrain.training.module import MultiCorpusModule
from mctrain.training.monitor import publish


class UntouchedHead(pl.Callback):
    """It scores each validation set, and logs `pretrained/wer/CORPUS`."""

    def __init__(self) -> None:
        self.before: dict[str, float] = {}

    @property
    def state_key(self) -> str:
        return "UntouchedHead"

    def state_dict(self) -> dict[str, float]:
        return self.before

    def load_state_dict(self, state_dict: dict[str, float]) -> None:
        self.before = state_dict

    def on_train_start(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        if not trainer.global_step:
            self.before = _word_error_rates(trainer, module)

    def teardown(self, trainer: pl.Trainer, module: MultiCorpusModule, stage: str) -> None:
        """By now the module has its final weights, whatever the order of the callbacks."""
        if stage != "fit":
            return
        module.to(trainer.strategy.root_device)
        for corpus, wer in _word_error_rates(trainer, module).items():
            if trainer.is_global_zero:
                before = f", and had {self.before[corpus]:.2f}%" if corpus in self.before else ""
                say(f"Head {PRETRAINED} has a validation WER of {wer:.2f}% on {corpus}{before}")


def _word_error_rates(trainer: pl.Trainer, module: MultiCorpusModule) -> dict[str, float]:
    model = module.model
    if not (trainer.enable_validation and PRETRAINED in (head.name for head in model.spec.heads)):
        return {}
    head, errors, words = model.head(PRETRAINED), Counter[str](), Counter[str]()
    rules = {corpus.name: ScoringRules.of(corpus, head.rules) for corpus in module.data.validation}
    search = Search(head, SearchConfig(beam=1))
    with module.evaluating():
        for batch in module.data.val_dataloader() if rules else ():
            with trainer.precision_plugin.val_step_context():
                rows = module.encode(batch.to(model.device))
                hypotheses = search(rows.encoded, rows.frame_lengths) if batch.origins else []
            for corpus, text, best in zip(batch.origins, batch.texts, hypotheses, strict=True):
                score = rules[corpus].score(text, best.text)
                errors[corpus] += score.errors
                words[corpus] += score.words
    errors, words = (sum(from_all_ranks(trainer, sums), Counter[str]()) for sums in (errors, words))
    rates = {corpus: 100 * errors[corpus] / words[corpus] for corpus in sorted(words)}
    publish(
        trainer, {f"{PRETRAINED}/wer/{c}": wer for c, wer in rates.items()}, trainer.global_step
    )
    return rates
