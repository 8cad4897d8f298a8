"""Follow each best path over a graph back from its end."""

# mypy: allow-untyped-defs

import triton.language as tl
from torch import Tensor

from mctrain.kernels.gpu.launch import kernel, launch
from mctrain.kernels.gpu.schedule import ScheduledTrellis


def graph_trace(
    trellis: ScheduledTrellis, choices: Tensor, lengths: Tensor, has_path: Tensor
) -> Tensor:
    (size, slots, width), (graphs, bounds) = choices.shape, trellis.levels.shape
    # A path meets each level at most once a frame.
    edges = lengths.new_full((size, slots * bounds), -1)
    tensors = choices, trellis.levels, trellis.incoming.neighbour, lengths, has_path, edges
    launch(_graph_trace, (size,), *tensors, graphs, bounds, slots, width, num_warps=1)
    return edges


@kernel()
def _graph_trace(
    choices, levels, neighbour, lengths, has_path, edges, graphs, bounds, slots, width
):
    b = tl.program_id(0).to(tl.int64)
    levels += b % graphs * bounds
    base = tl.load(levels)
    readers = tl.load(levels + 1) - base
    node = tl.where(tl.load(has_path + b), tl.load(levels + bounds - 1) - base - 1, 0)
    frame, place = tl.load(lengths + b), (b + 1) * slots * bounds
    while node > 0:
        edge = tl.load(choices + (b * slots + frame) * width + node)
        place -= 1
        tl.store(edges + place, edge)
        frame -= (node < readers).to(tl.int64)
        node = tl.load(neighbour + edge).to(tl.int64)
