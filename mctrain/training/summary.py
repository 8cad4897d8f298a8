"""What a run says of its data and its model before it starts."""

from collections.abc import Iterator, Sequence
from typing import Any

import pytorch_lightning as pl

from mctrain.config.schema import Config
from mctrain.config.trainer_arguments import LIMITS, limits
from mctrain.features.augment import AugmentConfig
from mctrain.mixing.planner import Planner
from mctrain.mixing.summary import summarize
from mctrain.models.checkpoint import Checkpoint
from mctrain.models.ctc_output import CtcOutput
from mctrain.models.recognizer import Recognizer
from mctrain.prepare.setup import Setup
from mctrain.training.datamodule import MixDataModule

_MASKS = ("frequency_masks", "frequency_mask_bins", "time_mask_share", "time_mask_seconds")
_EFFECTS = {
    **{
        f"trainer.{name}": "The learning rate is now that of a run of this length"
        for name in LIMITS
    },
    "optimizer._target_": "Its moments start afresh",
    "batch.max_seconds": "The epoch is planned anew, and goes on from about the same point",
}


def describe_run(model: Recognizer, data: MixDataModule, ranks: int) -> list[str]:
    """The lines to print. Raises if the first epoch cannot be planned."""
    setup, config = data.prepared, data.config
    lines = [*_corpora(setup), *_without_effect(data), *_discards(setup.planner, ranks)]
    lines += _model(model)
    if not config.trainer.get("fast_dev_run"):
        ends = (f"trainer.{name}={n}" for name, n in limits(config.trainer).items())
        lines.append(f"The run ends at {' or '.join(ends)}")
    return lines


def describe_resuming(
    checkpoint: Checkpoint, changes: Sequence[tuple[str, Any, Any]], data: MixDataModule, ranks: int
) -> Iterator[str]:
    """What will make the rest of a run other than it would have been."""
    saved = checkpoint[MixDataModule.__qualname__]
    yield f"The checkpoint is of step {checkpoint['global_step']:,}"
    if saved["ranks"] != ranks:
        yield (
            f"It was on {saved['ranks']} rank(s), and is now on {ranks}. It goes on from about the "
            "same point of its epoch, and a step still takes batch.max_seconds on each rank"
        )
    follows_length = data.config.scheduler["_target_"].endswith((".WarmupStableDecay", ".Cosine"))
    for key, before, now in changes:
        has_effect = key in _EFFECTS and (follows_length or not key.startswith("trainer."))
        effect = f". {_EFFECTS[key]}" if has_effect else ""
        yield f"{key} was {before}, and is now {now}{effect}"
    for name in data.prepared.changed_corpora(checkpoint):
        yield (
            f"The cuts of {name} have changed. The epoch is planned anew, and goes on from the "
            "same step"
        )


def unused_trainer_settings(config: Config, trainer: pl.Trainer) -> str | None:
    """Says where a user's own Trainer ends or accumulates otherwise than the config would."""
    given = {} if trainer.fast_dev_run else config.trainer  # type: ignore[attr-defined]
    differing = [
        f"{name}={getattr(trainer, name)}, not {given[name]}"
        for name in ("max_steps", "max_epochs", "accumulate_grad_batches")
        if given.get(name) not in (None, -1, getattr(trainer, name))
    ]
    return f"The Trainer's own arguments hold: {'; '.join(differing)}" if differing else None


def _corpora(setup: Setup) -> Iterator[str]:
    config = setup.config
    for pool, share in zip(setup.planner.pools, setup.planner.quotas.shares(0), strict=True):
        filtered = "".join(f"; {n:,} left out: {reason}" for reason, n in pool.filtered.items())
        yield (
            f"{pool.name}: {len(pool.rows):,} cuts, {pool.seconds / 3600:,.2f} hours, {share:.0%} "
            f"of the mix, {setup.unknown_rates[pool.name]:.1%} unknown tokens{filtered}"
        )
    for name in config.corpora:
        if config.head_of(name) not in config.taught_heads() and not config.init_from:
            yield f"{name}: nothing trains its head. To borrow one, set corpora.{name}.head."


def _without_effect(data: MixDataModule) -> Iterator[str]:
    config, setup = data.config, data.prepared
    for name, corpus in config.corpora.items():
        if corpus.hold_out and (corpus.valid or not corpus.train):
            cause = "a validation set" if corpus.valid else "no training set"
            yield f"{name}: hold_out has no effect, as it has {cause}"
    for name in config.validation_sets().keys() - {corpus.name for corpus in data.validation}:
        yield f"{name}: its validation cuts are all over a minute long, so it is not validated"
    for pool in (pool for pool in setup.pools if list(pool.speeds) != [1.0]):
        if stored := int((~pool.columns.perturbable[pool.rows]).sum()):
            yield f"{pool.name}: augment.speeds has no effect on its {stored:,} stored features"
    augments = list(map(config.augment_of, config.corpora))
    masks = [k for k in _MASKS for a in augments if getattr(a, k) != getattr(AugmentConfig, k)]
    if masks and setup.spec.frontend.kind == "waveform":
        yield f"augment.{masks[0]} has no effect on an encoder of waveforms"


def _discards(planner: Planner, ranks: int) -> Iterator[str]:
    planner.spans(0)
    if planner.merger and (plan := summarize(planner, planner.plan(0, ranks))).merging:
        shares = ", ".join(f"{name} {c.share_got:.0%}" for name, c in plan.corpora.items())
        lost = plan.merging.discarded / plan.merging.examples
        yield f"Size rules discard {lost:.1%} of the first epoch, which leaves {shares}"


def _model(model: Recognizer) -> Iterator[str]:
    for spec in model.spec.heads:
        for output in model.head(spec.name).outputs.values():
            if isinstance(output, CtcOutput) and output.denominator:
                graph = output.denominator.trellis.graph
                size = f"{graph.states:,} states, {graph.arcs:,} arcs"
                yield f"{spec.name}: the denominator has {size}"
    yield f"The model has {sum(p.numel() for p in model.parameters()) / 1e6:.1f} M parameters"
