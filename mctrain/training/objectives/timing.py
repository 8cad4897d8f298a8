"""CTC under a prior from loudness, for the timing output."""

from collections.abc import Iterator

from mctrain.losses.ctc import ctc_loss, with_blank_prior
from mctrain.models.head import Head
from mctrain.training.objectives.terms import Rows, Step, Term


def terms(head: Head, rows: Rows, step: Step) -> Iterator[Term]:
    if head.timing:
        prior = head.timing.blank_prior(rows.loudness, rows.encoded.shape[1])
        losses = ctc_loss(with_blank_prior(head.timing(rows.encoded), prior), *rows.transcripts)
        yield Term.of_rows("timing", losses, step.head.timing.weight)
