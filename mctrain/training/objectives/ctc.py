"""CTC under any topology, and LF-MMI."""

from collections.abc import Iterator

from torch import Tensor

from mctrain.config.heads import MmiConfig
from mctrain.graphs import total_scores
from mctrain.losses import ctc_loss, mmi_loss
from mctrain.models.ctc_output import CtcOutput
from mctrain.models.head import Head
from mctrain.training.objectives.terms import Rows, Step, Term


def terms(head: Head, rows: Rows, step: Step) -> Iterator[Term]:
    for name, output in head.outputs.items():
        if isinstance(output, CtcOutput):
            losses = _losses(output, rows, step.head.mmi, step.number)
            yield Term.of_rows(name, losses, getattr(step.head, name).weight)


def _losses(model: CtcOutput, rows: Rows, mmi: MmiConfig, step: int) -> Tensor:
    log_probs = model(rows.encoded)
    if model.denominator and step >= mmi.warmup_steps:
        return mmi_loss(log_probs, *rows.transcripts, model.denominator, mmi.denominator_scale)
    losses = ctc_loss(log_probs, *rows.transcripts, model.topology)
    if model.is_normalized:
        return losses
    # Frames with several readings count several times. Dividing that out keeps the loss above 0.
    total = total_scores(model.topology_trellis, log_probs, rows.frame_lengths)
    return losses + total.masked_fill(losses.isinf(), 0)
