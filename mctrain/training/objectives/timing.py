"""CTC under a prior from loudness, for the timing output."""

from collections.abc import Iterator

from mctrain.kernels.upload import upload
from mctrain.losses.ctc import ctc_loss, with_blank_prior
from mctrain.training.objectives.terms import HeadRows, Term


def terms(part: HeadRows) -> Iterator[Term]:
    if timing := part.head.timing:
        encoded = part.rows.encoded
        prior = timing.blank_prior(part.rows.loudness, encoded.shape[1])
        scores = with_blank_prior(timing(encoded), *upload(encoded.device, prior))
        yield Term("timing", ctc_loss(scores, *part.rows.transcripts), part.config.timing.weight)
