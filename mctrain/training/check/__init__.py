"""Finds every fault in a run's data, in one pass."""

from mctrain.training.check.findings import Findings
from mctrain.training.check.run import check

__all__ = ["Findings", "check"]
