"""Normalisation that takes most of the recording's level out of log-mel features."""

from torch import Tensor

_SHARE_REMOVED = 0.75
_DEVIATION_LEFT = 0.6  # of a bin's, roughly, once that share of the level is gone


def normalize_level(centred: Tensor, deviation: Tensor) -> Tensor:
    """Take three quarters of each frame's mean out of it, and scale it to a deviation near 1.

    A gain adds one number to every bin. The shape of the spectrum then stands out at any level,
    and the quarter that is left still tells speech from pauses. A frame needs no other, so
    streams, exports and packed batches all get the same values.

    Args:
        centred: (..., bins) of fbank, less each bin's mean over the training data.
        deviation: (bins,) each bin's standard deviation over the training data.
    """
    level = centred.mean(dim=-1, keepdim=True)
    return (centred - _SHARE_REMOVED * level) / (_DEVIATION_LEFT * deviation)
