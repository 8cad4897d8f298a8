"""Transducer lattices, and the best paths of transcripts. Like the losses, it needs no trainer."""

from mctrain.lattice.paths import TokenPath, ctc_paths, transducer_paths
from mctrain.lattice.pruned import Lattice, pruned_ranges_to_lattice

__all__ = ["Lattice", "TokenPath", "ctc_paths", "pruned_ranges_to_lattice", "transducer_paths"]
