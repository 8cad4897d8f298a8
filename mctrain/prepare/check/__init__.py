"""Finds every fault in a run's data, in one pass."""

from mctrain.prepare.check.findings import Findings
from mctrain.prepare.check.run import check

__all__ = ["Findings", "check"]
