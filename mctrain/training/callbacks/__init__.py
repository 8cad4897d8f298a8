"""The callbacks of `mctrain train`. Each is optional, and none holds another."""

from mctrain.training.callbacks.alignments import AlignmentExport
from mctrain.training.callbacks.checkpoints import Checkpoints
from mctrain.training.callbacks.data_wait import DataWaitNotice
from mctrain.training.callbacks.final_model import FinalModel
from mctrain.training.callbacks.final_scores import FinalScores
from mctrain.training.callbacks.hyperparameters import Hyperparameters
from mctrain.training.callbacks.probe import MemoryProbe
from mctrain.training.callbacks.progress import ProgressDisplay

__all__ = [
    "AlignmentExport",
    "Checkpoints",
    "DataWaitNotice",
    "FinalModel",
    "FinalScores",
    "Hyperparameters",
    "MemoryProbe",
    "ProgressDisplay",
]
