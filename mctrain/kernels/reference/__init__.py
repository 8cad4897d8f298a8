"""The kernels in plain PyTorch: slow, for any device, and the definition of the others."""

from mctrain.kernels.reference.ctc import ctc_sums
from mctrain.kernels.reference.durations import duration_forward_backward
from mctrain.kernels.reference.graph import graph_sums, graph_trace, graph_viterbi, place_trellis
from mctrain.kernels.reference.joiner import (
    band_cells,
    joiner_hidden,
    joiner_hidden_backward,
    significant_cells,
)
from mctrain.kernels.reference.projection import Projections, storage_dtype
from mctrain.kernels.reference.rows import gather_rows, scatter_rows
from mctrain.kernels.reference.simple import SimpleJoiner
from mctrain.kernels.reference.softmax import arc_scores, logit_gradients
from mctrain.kernels.reference.transducer import band_starts, forward_backward
from mctrain.kernels.reference.trie import trie_expand, trie_step

# Logits held at once (whole utterances, so at least one), and cells in one matrix product.
GROUP_ELEMENTS = 2**24
BLOCK_CELLS = 2**15
# Whether a group may hold several heads, which saves launches and pads them to one V.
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
