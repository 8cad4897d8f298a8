"""Transducer losses (full, simple, pruned, TDT, and with the joiner fused in), CTC and LF-MMI.

Axes: B utterances, T frames, U tokens, V vocabulary (blank is 0), R band width, J joiner width,
D durations.
"""

from mctrain.losses.any_joiner import JoinerLosses, transducer_loss
from mctrain.losses.bounds import prune_ranges
from mctrain.losses.ctc import Denominator, ctc_loss, mmi_loss
from mctrain.losses.from_logits import pruned_rnnt_loss, rnnt_loss, tdt_loss
from mctrain.losses.fused import fused_pruned_rnnt_loss
from mctrain.losses.recursion import Occupancy
from mctrain.losses.simple import simple_rnnt_loss
from mctrain.losses.step import (
    HeadInputs,
    PrunedLossConfig,
    StepLosses,
    pruned_loss_step,
    pruned_loss_steps,
)

__all__ = [
    "Denominator",
    "HeadInputs",
    "JoinerLosses",
    "Occupancy",
    "PrunedLossConfig",
    "StepLosses",
    "ctc_loss",
    "fused_pruned_rnnt_loss",
    "mmi_loss",
    "prune_ranges",
    "pruned_loss_step",
    "pruned_loss_steps",
    "pruned_rnnt_loss",
    "rnnt_loss",
    "simple_rnnt_loss",
    "tdt_loss",
    "transducer_loss",
]
