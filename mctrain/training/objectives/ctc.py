"""CTC under any topology, and LF-MMI."""

from collections.abc import Iterator

from torch import Tensor

from mctrain.config.heads import MmiConfig
from mctrain.graphs import total_scores
from mctrain.losses import ctc_loss, mmi_loss
from mctrain.models.ctc_output import CtcOutput
from mctrain.models.objective import Rows
from mctrain.training.objectives.terms import HeadRows, Step, Term


def terms(part: HeadRows, step: Step) -> Iterator[Term]:
    for name, output in part.head.outputs.items():
        if isinstance(output, CtcOutput):
            losses = _losses(output, part.rows, part.config.mmi, step.number)
            yield Term(name, losses, getattr(part.config, name).weight)


def _losses(output: CtcOutput, rows: Rows, mmi: MmiConfig, step: int) -> Tensor:
    log_probs = output(rows.encoded)
    if output.denominator and step >= mmi.warmup_steps:
        return mmi_loss(log_probs, *rows.transcripts, output.denominator, mmi.denominator_scale)
    losses = ctc_loss(log_probs, *rows.transcripts, output.topology)
    if output.is_normalized:
        return losses
    # Frames with several readings count several times. Dividing that out keeps the loss above 0.
    total = total_scores(output.topology_trellis, log_probs, rows.frame_lengths)
    return losses + total.masked_fill(losses.isinf(), 0)
