"""Weighted graphs over tokens: CTC topologies, bigrams, and their sums over frames."""

from mctrain.graphs.bigram import Bigram
from mctrain.graphs.graph import EPSILON, Graph
from mctrain.graphs.operations import GraphTooLarge, compose, order_epsilons, trim
from mctrain.graphs.scoring import Path, best_paths, occupancies, total_scores
from mctrain.graphs.text import read_graph, to_dot, to_k2, to_k2_text, to_openfst_text
from mctrain.graphs.topologies import TOPOLOGIES, ctc_topology
from mctrain.graphs.trellis import build_trellis

__all__ = [
    "EPSILON",
    "TOPOLOGIES",
    "Bigram",
    "Graph",
    "GraphTooLarge",
    "Path",
    "best_paths",
    "build_trellis",
    "compose",
    "ctc_topology",
    "occupancies",
    "order_epsilons",
    "read_graph",
    "to_dot",
    "to_k2",
    "to_k2_text",
    "to_openfst_text",
    "total_scores",
    "trim",
]
