"""What a run says of its data and its model before it starts."""

from collections.abc import Iterator

from mctrain.config.schema import Config
from mctrain.config.trainer_arguments import LIMITS, limits
from mctrain.mixing.planner import Planner
from mctrain.mixing.summary import summarize
from mctrain.models.checkpoint import Checkpoint
from mctrain.models.ctc_output import CtcOutput
from mctrain.models.recognizer import Recognizer
from mctrain.prepare.setup import Setup
from mctrain.training.datamodule import MixDataModule


def introduction(model: Recognizer, setup: Setup, config: Config, ranks: int) -> list[str]:
    """The lines to print. Raises if the first epoch cannot be planned."""
    ends = (f"trainer.{name}={n}" for name, n in limits(config.trainer).items())
    lines = *_corpora(setup, config), *_discards(setup.planner, ranks), *_model(model)
    return [*lines, f"The run ends at {' or '.join(ends)}"]


def resumption(checkpoint: Checkpoint, data: MixDataModule, ranks: int) -> Iterator[str]:
    """What will make the rest of a run other than it would have been."""
    saved, trainer = checkpoint[MixDataModule.__qualname__], data.config.trainer
    yield f"The checkpoint is of step {checkpoint['global_step']:,}"
    if saved["ranks"] != ranks:
        yield (
            f"It was on {saved['ranks']} rank(s), and is now on {ranks}. It goes on from about the "
            "same point of its epoch, and a step still takes batch.max_seconds on each rank"
        )
    for key in {**saved.get("trainer", {}), **trainer}:
        if (before := saved.get("trainer", trainer).get(key)) != trainer.get(key):
            change = f"trainer.{key} was {before}, and is now {trainer.get(key)}"
            effect = ". The learning rate is from here on that of a run of the new length"
            yield change + effect if key in LIMITS else change
    for name, fingerprint in saved.get("cuts", {}).items():
        if fingerprint != data.fingerprints.get(name):
            yield (
                f"The cuts of {name} have changed. The epoch is planned anew, and goes on from the "
                "same step"
            )


def _corpora(setup: Setup, config: Config) -> Iterator[str]:
    for pool, share in zip(setup.planner.pools, setup.planner.quotas.shares(0), strict=True):
        filtered = "".join(f"; {n:,} left out: {reason}" for reason, n in pool.filtered.items())
        yield (
            f"{pool.name}: {len(pool.rows):,} cuts, {pool.seconds / 3600:,.2f} hours, {share:.0%} "
            f"of the mix, {setup.unknown_rates[pool.name]:.1%} unknown tokens{filtered}"
        )
    for name in config.corpora:
        if config.head_of(name) not in config.taught_heads() and not config.init_from:
            yield f"{name}: nothing trains its head. To borrow one, set corpora.{name}.head."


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
