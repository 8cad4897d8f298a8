"""The kernels for CPUs, in numba. `mctrain.kernels.reference` documents each of them."""

from mctrain.kernels.cpu.graph import graph_sums
from mctrain.kernels.cpu.joiner import joiner_hidden, joiner_hidden_backward, significant_cells
from mctrain.kernels.cpu.log_matmul import log_matmul
from mctrain.kernels.cpu.projection import Projection, storage_dtype
from mctrain.kernels.cpu.softmax import arc_scores, logit_gradients
from mctrain.kernels.cpu.transducer import best_windows, forward_backward
from mctrain.kernels.cpu.viterbi import graph_trace, graph_viterbi

# Small enough to stay in cache, and for malloc to recycle rather than map fresh pages.
GROUP_ELEMENTS = 2**21
BLOCK_CELLS = 2**10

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
