"""Refuses, before a run writes anything, parts that would fail in it or would do nothing."""

import re

import pytorch_lightning as pl
from torch.optim.lr_scheduler import ReduceLROnPlateau

from mctrain.errors import UserError, suggest
from mctrain.training.module import MultiCorpusModule
from mctrain.training.monitor import VALID
from mctrain.training.optim.building import build_optimizer, build_scheduler


def check_parts(trainer: pl.Trainer, module: MultiCorpusModule) -> None:
    """Check the optimiser, the scheduler and the user's callbacks."""
    parts = list(trainer.callbacks)  # type: ignore[attr-defined]
    monitored = [(part, tag) for part in parts if (tag := getattr(part, "monitor", None))]
    if trainer.world_size == 1:  # an optimiser for several ranks may need them to be running
        scheduler = build_scheduler(build_optimizer(module, module.config), module.config)
        if isinstance(scheduler, ReduceLROnPlateau):
            monitored.append((scheduler, f"{VALID}/wer"))
    corpora = [corpus.name for corpus in module.data.validation if trainer.limit_val_batches]
    tags = [f"{VALID}/wer", *(f"{VALID}/{kind}/{c}" for kind in ("wer", "loss") for c in corpora)]
    # A user's own callback may log any tag.
    knows_all = all(
        type(p).__module__.startswith(("pytorch_lightning.", "mctrain.")) for p in parts
    )
    for part, tag in monitored:
        if not str(tag).startswith("val" if knows_all else f"{VALID}/"):
            continue
        if not corpora:
            raise UserError(
                f"{type(part).__name__} monitors {tag}, but the run has no validation. Give a "
                "corpus a validation set or a hold_out."
            )
        if knows_all and re.sub(r"/\w+_loss/", "/loss/", tag) not in tags:
            raise UserError(
                f"{type(part).__name__} monitors {tag}, which is never logged. {suggest(tag, tags)}"
            )
