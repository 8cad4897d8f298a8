"""Lets a run pass over unreadable cuts and non-finite steps, until there are too many."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch

from mctrain.config.schema import SkipConfig
from mctrain.data.batch import Batch, Skipped
from mctrain.data.noise import NOISE
from mctrain.errors import UserError
from mctrain.terminal import say
from mctrain.training.distributed import from_all_ranks

SKIPPED = "skipped.jsonl"
_STEPS = ""  # the name of their account, which no corpus has
_MAX_COUNTED_CUTS = 100_000
_DIVERGED_STEPS = 3  # in a row, after which the weights are not to be trusted


class Skips(pl.Callback):
    """Each fault is a debt, and each try pays off `max_share` of one. A run stops at too much debt,
    so a disk that fails after days is noticed as soon as one that was never there.

    All ranks keep the same accounts, and so stop together.
    """

    def __init__(self, config: SkipConfig, cuts: Mapping[str, int], folder: Path) -> None:
        self.config, self.cuts, self.path = config, cuts, folder / SKIPPED
        self.counts: Counter[str] = Counter()  # of cuts, for each corpus
        self.steps: Counter[str] = Counter()
        self._debts: dict[str, float] = {}
        self._bad_steps_in_a_row = 0
        self._written: set[Skipped] = set()
        self._suspects: list[tuple[str, str]] = []
        self._step_is_bad: bool | None = None

    @property
    def has_diverged(self) -> bool:
        return self._bad_steps_in_a_row >= _DIVERGED_STEPS

    @property
    def is_in_doubt(self) -> bool:
        return self._bad_steps_in_a_row > 0

    def on_before_optimizer_step(self, trainer: pl.Trainer, module: Any, optimizer: Any) -> None:
        """Gradients are by now the same on all ranks. Without any, the optimiser does nothing."""
        gradients = [p.grad for p in module.parameters() if p.grad is not None]
        self._step_is_bad = not torch.nn.utils.get_total_norm(gradients).isfinite()
        if self._step_is_bad:
            module.zero_grad(set_to_none=True)

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        is_bad, self._step_is_bad = self._step_is_bad, None
        losses = outputs["losses"] if is_bad else []
        culprits = [part.corpus for part in losses if not part.values().isfinite().all()]
        cuts = zip(batch.origins, batch.ids, strict=True)
        self._suspects += [cut for cut in cuts if not culprits or cut[0] in culprits]
        own = batch.skipped, Counter(batch.origins), culprits, self._suspects if is_bad else []
        skipped, loaded, blamed, suspects = zip(*from_all_ranks(trainer, own), strict=True)
        self._account_for_cuts(trainer, list(chain(*skipped)), sum(loaded, Counter()))
        if is_bad is not None:
            self._suspects = []
            # In float16 an overflow is how the loss's scale finds its size.
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            if not (is_bad and scaler and scaler.get_scale() > 1 and not any(blamed)):
                self._account_for_step(trainer, is_bad, list(chain(*suspects)))

    def on_validation_batch_end(
        self,
        trainer: pl.Trainer,
        module: Any,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._record(trainer, list(chain(*from_all_ranks(trainer, batch.skipped))))

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        if self.has_diverged:
            raise self._divergence(trainer)
        kinds = {"unreadable cuts": self.counts, "non-finite steps": self.steps}
        for kind, counts in kinds.items():
            if counts and trainer.is_global_zero:
                listed = ", ".join(f"{name} {count:,}" for name, count in counts.items())
                say(f"Skipped {kind}: {listed}. {self.path} lists them.")

    def state_dict(self) -> dict[str, Any]:
        return {"counts": dict(self.counts), "steps": dict(self.steps)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Debts are forgiven, since the cause may have been mended."""
        self.counts, self.steps = Counter(state_dict["counts"]), Counter(state_dict["steps"])

    def _account_for_cuts(
        self, trainer: pl.Trainer, skipped: list[Skipped], loaded: Counter[str]
    ) -> None:
        self._record(trainer, skipped)
        faults = Counter(cut.corpus for cut in skipped)
        self.counts.update(faults)
        for corpus, cuts in self.cuts.items():
            tries = loaded.total() if corpus == NOISE else loaded[corpus] + faults[corpus]
            # Bad cuts may all come at once, since batches are of like length.
            allowance = self.config.spare + self.config.max_share * min(cuts, _MAX_COUNTED_CUTS)
            if self._debt(corpus, faults[corpus], tries) > allowance:
                reason = next(cut.reason for cut in skipped if cut.corpus == corpus)
                raise UserError(
                    f"too much of {corpus} is unreadable: over "
                    f"skips.max_share={self.config.max_share} by step {trainer.global_step}. The "
                    f"latest was {reason} {self.path} lists all. Any checkpoint is as it was."
                )

    def _account_for_step(
        self, trainer: pl.Trainer, is_bad: bool, cuts: list[tuple[str, str]]
    ) -> None:
        self._bad_steps_in_a_row = (self._bad_steps_in_a_row + 1) * is_bad
        if is_bad:
            self.steps.update({corpus for corpus, _ in cuts})
            self._write(trainer, [{"reason": "the step's gradient was not finite", "cuts": cuts}])
        if self._debt(_STEPS, is_bad, 1) > self.config.spare:
            raise self._divergence(trainer)

    def _debt(self, account: str, faults: int, tries: int) -> float:
        debt = self._debts.get(account, 0) + faults - self.config.max_share * tries
        self._debts[account] = max(0, debt)
        return debt

    def _divergence(self, trainer: pl.Trainer) -> UserError:
        return UserError(
            f"training has diverged by step {trainer.global_step}: too many gradients were not "
            f"finite ({self.path} lists them). Any checkpoint is as it was. Lower optim.lr, or "
            "raise optim.warmup_steps."
        )

    def _record(self, trainer: pl.Trainer, skipped: list[Skipped]) -> None:
        if new := [cut for cut in dict.fromkeys(skipped) if cut not in self._written]:
            if not self._written and trainer.is_global_zero:
                say(f"Skipping {new[0].reason} Any more go to {self.path}.")
            self._written.update(new)
            self._write(trainer, list(map(asdict, new)))

    def _write(self, trainer: pl.Trainer, lines: list[dict[str, Any]]) -> None:
        if trainer.is_global_zero:
            step = {"step": trainer.global_step}
            text = "".join(json.dumps(step | line, ensure_ascii=False) + "\n" for line in lines)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(text)
