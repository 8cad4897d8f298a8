"""The kernels in plain PyTorch: slow, for any device, and the definition of the others."""

from mctrain.kernels.reference.graph import graph_sums, graph_trace, graph_viterbi
from mctrain.kernels.reference.joiner import (
    joiner_hidden,
    joiner_hidden_backward,
    significant_cells,
)
from mctrain.kernels.reference.log_matmul import log_matmul
from mctrain.kernels.reference.projection import Projection, storage_dtype
from mctrain.kernels.reference.softmax import arc_scores, logit_gradients
from mctrain.kernels.reference.transducer import best_windows, forward_backward

# Logits held at once (whole utterances, so at least one), and cells in one matrix product.
GROUP_ELEMENTS = 2**24
BLOCK_CELLS = 2**15

__all__ = [
    "BLOCK_CELLS",
    "GROUP_ELEMENTS",
    "Projection",
    "arc_scores",
    "best_windows",
    "forward_backward",
    "graph_sums",
    "graph_trace",
    "graph_viterbi",
    "joiner_hidden",
    "joiner_hidden_backward",
    "log_matmul",
    "logit_gradients",
    "significant_cells",
    "storage_dtype",
]
