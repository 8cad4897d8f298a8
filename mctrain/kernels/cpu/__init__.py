"""The kernels for CPUs, in numba. `mctrain.kernels.reference` documents each of them."""

from mctrain.kernels.cpu.ctc import ctc_sums
from mctrain.kernels.cpu.durations import duration_forward_backward
from mctrain.kernels.cpu.graph import graph_sums
from mctrain.kernels.cpu.joiner import joiner_hidden, joiner_hidden_backward, significant_cells
from mctrain.kernels.cpu.projection import Projections, storage_dtype
from mctrain.kernels.cpu.rows import gather_rows, scatter_rows
from mctrain.kernels.cpu.simple import SimpleJoiner
from mctrain.kernels.cpu.softmax import arc_scores, logit_gradients
from mctrain.kernels.cpu.transducer import band_starts, forward_backward
from mctrain.kernels.cpu.trie import trie_expand, trie_step
from mctrain.kernels.cpu.viterbi import graph_trace, graph_viterbi
from mctrain.kernels.reference import band_cells, place_trellis

# Small enough to stay in cache, and for malloc to recycle rather than map fresh pages.
GROUP_ELEMENTS = 2**21
BLOCK_CELLS = 2**10
HEADS_SHARE_GROUPS = False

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
