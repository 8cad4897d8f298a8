"""What training minimises: the weighted losses of each output of a head, on that head's rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from mctrain.errors import require
from mctrain.graphs import total_scores
from mctrain.lattice import TokenPath, transducer_paths
from mctrain.losses import PrunedLossConfig, ctc_loss, mmi_loss, pruned_loss_step
from mctrain.losses.ctc import with_blank_prior
from mctrain.models.frame_output import FrameOutput
from mctrain.models.head import Head
from mctrain.models.transducer import Transducer
from mctrain.training.head_config import HeadConfig, MmiConfig

_FIRST_PRUNED_WEIGHT = 0.1


@dataclass
class LossConfig(PrunedLossConfig):
    variant: str = "modified"  # a token takes a frame, as it does in search
    simple_weight: float = 0.5  # after the warm-up
    warmup_steps: int = 500

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("simple_weight", "warmup_steps"):
            require(0 <= getattr(self, name) < math.inf, name, "0 or more", getattr(self, name))

    def weights(self, step: int) -> dict[str, float]:
        """The bounds mean little until the simple loss has learnt, so it leads at first."""
        warm = min(1, step / self.warmup_steps) if self.warmup_steps else 1
        return {
            "simple": 1 + warm * (self.simple_weight - 1),
            "pruned": _FIRST_PRUNED_WEIGHT + warm * (1 - _FIRST_PRUNED_WEIGHT),
        }


@dataclass(frozen=True)
class Rows:
    """Encoded rows of a batch, with their transcripts. The lengths are on the CPU."""

    encoded: Tensor  # (B, T, D)
    frame_lengths: Tensor
    loudness: Tensor  # (B, frames) for each 10 ms
    targets: Tensor  # (B, U)
    target_lengths: Tensor

    def select(self, rows: Tensor) -> "Rows":
        """These rows, without the padding that only the others needed."""
        frame_lengths, target_lengths = self.frame_lengths[rows], self.target_lengths[rows]
        rows = rows.to(self.encoded.device, non_blocking=True)
        encoded = self.encoded[:, : int(frame_lengths.max())].index_select(0, rows)
        targets = self.targets[:, : int(target_lengths.max())].index_select(0, rows)
        return Rows(encoded, frame_lengths, self.loudness[rows], targets, target_lengths)

    @property
    def transcripts(self) -> tuple[Tensor, Tensor, Tensor]:
        """In the order that every loss takes them."""
        return self.targets, self.frame_lengths, self.target_lengths

    def feasible(self) -> Tensor:
        """Which rows have a loss. Training is filtered so that all do; validation is not."""
        return self.target_lengths.clamp(min=1) <= self.frame_lengths


@dataclass(frozen=True)
class Term:
    """One term of the loss, summed over some rows."""

    name: str
    value: Tensor
    weight: float
    skipped: Tensor | int = 0  # rows for which it was infinite
    # Where they were asked for, the pruned loss's best paths and its ranges (B, T, R).
    paths: Sequence[TokenPath | None] = ()
    ranges: Sequence[Tensor] = ()


def head_terms(
    head: Head,
    rows: Rows,
    settings: HeadConfig,
    config: LossConfig,
    step: int,
    keep_paths: bool = False,
) -> list[Term]:
    """The terms of each of the head's outputs. The first is that of the one that decodes."""
    terms = []
    for name, output in head.outputs.items():
        weight = settings.weight * getattr(settings, name).weight
        if isinstance(output, Transducer):
            weights = {term: weight * own for term, own in config.weights(step).items()}
            terms += _transducer_terms(output, rows, config, weights, keep_paths)
        elif isinstance(output, FrameOutput):
            terms.append(_finite(name, _frame_losses(output, rows, settings.mmi, step), weight))
    if head.timing:
        prior = head.timing.blank_prior(rows.loudness, rows.encoded.shape[1])
        losses = ctc_loss(with_blank_prior(head.timing(rows.encoded), prior), *rows.transcripts)
        terms.append(_finite("timing", losses, settings.weight * settings.timing.weight))
    return terms


def _finite(name: str, losses: Tensor, weight: float) -> Term:
    impossible = losses.isinf()
    return Term(name, losses.masked_fill(impossible, 0).sum(), weight, impossible.sum())


def _transducer_terms(
    model: Transducer, rows: Rows, config: LossConfig, weights: dict[str, float], keep_paths: bool
) -> list[Term]:
    losses = pruned_loss_step(
        model.encoder_projection(rows.encoded),
        model.predictor(model.predictor.contexts(rows.targets)),
        *rows.transcripts,
        simple_encoder=model.simple_encoder,
        simple_predictor=model.simple_predictor,
        joiner=model.joiner,
        config=config,
        keep_arcs=keep_paths,
    )
    pruned = Term("pruned", losses.pruned, weights["pruned"])
    if losses.arcs is not None:
        paths = transducer_paths(losses.arcs, losses.ranges, *rows.transcripts[1:], config.variant)
        pruned = replace(pruned, paths=paths, ranges=losses.ranges.unbind())
    return [pruned, Term("simple", losses.simple, weights["simple"])]


def _frame_losses(model: FrameOutput, rows: Rows, mmi: MmiConfig, step: int) -> Tensor:
    log_probs = model(rows.encoded)
    if model.denominator and step >= mmi.warmup_steps:
        return mmi_loss(log_probs, *rows.transcripts, model.denominator, mmi.denominator_scale)
    losses = ctc_loss(log_probs, *rows.transcripts, model.topology)
    if model.is_normalized:
        return losses
    # Frames with several readings count several times. Dividing that out keeps the loss above 0.
    total = total_scores(model.topology_trellis, log_probs, rows.frame_lengths)
    return losses + total.masked_fill(losses.isinf(), 0)


def weighted_sum(terms: Iterable[Term]) -> Tensor | None:
    """A term of weight 0 is left out, since it may be infinite. None if that leaves nothing."""
    weighted = [term.weight * term.value for term in terms if term.weight]
    return sum(weighted[1:], weighted[0]) if weighted else None
