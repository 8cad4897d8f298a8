"""The kernels for CUDA devices, in Triton. `mctrain.kernels.reference` documents each of them.

None of them reads a value back to the host. Matrix products are left to cuBLAS.
"""

from mctrain.kernels.gpu.graph import graph_sums, graph_viterbi
from mctrain.kernels.gpu.joiner import joiner_hidden, joiner_hidden_backward
from mctrain.kernels.gpu.log_matmul import log_matmul
from mctrain.kernels.gpu.softmax import arc_scores, logit_gradients
from mctrain.kernels.gpu.transducer import best_windows, forward_backward
from mctrain.kernels.reference import Projection, graph_trace, significant_cells, storage_dtype

# A usual batch is one group, since each group waits for its own longest recursion.
GROUP_ELEMENTS = 2**26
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
