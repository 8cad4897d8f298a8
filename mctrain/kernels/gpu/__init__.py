"""The kernels for CUDA devices, in Triton. `mctrain.kernels.reference` documents each of them.

None of them reads a value back to the host. Matrix products are left to cuBLAS.
"""

from mctrain.kernels.gpu.ctc import ctc_sums
from mctrain.kernels.gpu.durations import duration_forward_backward
from mctrain.kernels.gpu.graph import graph_sums, graph_viterbi
from mctrain.kernels.gpu.joiner import band_cells, joiner_hidden, joiner_hidden_backward
from mctrain.kernels.gpu.rows import gather_rows, scatter_rows
from mctrain.kernels.gpu.schedule import place_trellis
from mctrain.kernels.gpu.simple import SimpleJoiner
from mctrain.kernels.gpu.softmax import arc_scores, logit_gradients
from mctrain.kernels.gpu.trace import graph_trace
from mctrain.kernels.gpu.transducer import band_starts, forward_backward
from mctrain.kernels.gpu.trie import trie_expand, trie_step
from mctrain.kernels.reference import Projections, significant_cells, storage_dtype

# A usual batch is one group and one block. Each group costs 40 launches, and waits for its own
# longest recursion. A full one takes about 2 GB in bf16.
GROUP_ELEMENTS = 2**28
BLOCK_CELLS = 2**30
HEADS_SHARE_GROUPS = True

__all__ = [
    "BLOCK_CELLS",
    "GROUP_ELEMENTS",
    "HEADS_SHARE_GROUPS",
    "Projections",
    "SimpleJoiner",
    "arc_scores",
    "band_cells",
    "band_starts",
    "ctc_sums",
    "duration_forward_backward",
    "forward_backward",
    "gather_rows",
    "graph_sums",
    "graph_trace",
    "graph_viterbi",
    "joiner_hidden",
    "joiner_hidden_backward",
    "logit_gradients",
    "place_trellis",
    "scatter_rows",
    "significant_cells",
    "storage_dtype",
    "trie_expand",
    "trie_step",
]
