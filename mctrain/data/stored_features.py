"""Whether stored features have the values of ours. A manifest records only their shape."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from mctrain.data.audio import Utterance
from mctrain.data.readers.entry import FeatureSet
from mctrain.errors import UserError
from mctrain.features.fbank import SILENCE
from mctrain.features.frontend import Frontend

Verdict = Literal["same", "different", "unchecked", "too loud"]
_MAX_DEVIATION = 0.05  # lilcom's rounding averages out far below this
_LOUDEST = 14  # audio with a full scale of 1 stays below it. The 16-bit scale adds 20.8


def frontend_for(features: FeatureSet) -> Frontend | None:
    """The front end whose output such features could stand in for, if there is one."""
    try:
        frontend = Frontend("fbank", features.sampling_rate, features.num_features)
    except UserError:
        return None
    return frontend if frontend.matches(*features[:4]) else None


def judge(utterances: Iterable[Utterance], frontend: Frontend) -> Verdict:
    """Compute a few cuts' features again. Without audio, only a wrong scale can be seen."""
    deviations, peak = [], -np.inf
    for utterance in utterances:
        try:
            stored = utterance.stored_features()
            peak = max(peak, stored.max(initial=-np.inf))
            ours = frontend(*utterance.audio()).numpy()
        except UserError:  # which is reported when the cut is loaded
            continue
        if frames := min(len(stored), len(ours)):
            deviations.append(_deviation(stored[:frames], ours[:frames]))
    if deviations:
        return "same" if np.median(deviations) <= _MAX_DEVIATION else "different"
    return "too loud" if peak > _LOUDEST else "unchecked"


def _deviation(stored: np.ndarray, ours: np.ndarray) -> float:
    """How far the bins' means are apart, which a decoder's slight shift in time leaves alone."""
    if stored.shape != ours.shape:
        return np.inf
    return float(np.abs((np.maximum(stored, SILENCE) - ours).mean(axis=0)).mean())
