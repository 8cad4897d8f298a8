"""Steps through a trie with failure links. Each lane looks for its label by bisection."""

# mypy: allow-untyped-defs

import triton
import triton.language as tl
from torch import Tensor

from mctrain.kernels.gpu.launch import kernel, launch, tile_indices
from mctrain.kernels.trie import TrieTables


def trie_step(trie: TrieTables, nodes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return _steps(trie, nodes, labels, nodes.shape)


def trie_expand(trie: TrieTables, nodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    return _steps(trie, nodes, None, (len(nodes), count))


def _steps(
    trie: TrieTables, nodes: Tensor, labels: Tensor | None, shape: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    scores, following = trie.score.new_empty(shape), nodes.new_empty(shape)
    size, tensors = scores.numel(), (nodes, labels, scores, following)
    grid = (triton.cdiv(size, 32),)
    launch(_trie_steps, grid, *trie, *tensors, size, shape[-1], LANES=32, num_warps=1)
    return scores, following


@kernel()
def _trie_steps(
    first,
    label,
    score,
    link,
    backoff,
    miss,
    nodes,
    labels,
    scores,
    following,
    size,
    count,
    LANES: tl.constexpr,
):
    n = tile_indices(0, LANES)
    if labels is None:
        node, wanted = tl.load(nodes + n // count, n < size, 0), n % count
    else:
        node, wanted = tl.load(nodes + n, n < size, 0), tl.load(labels + n, n < size, 0)
    total, reached, searching = tl.zeros([LANES], tl.float32), tl.zeros_like(node), n < size
    while tl.max(searching.to(tl.int32)) > 0:
        low, end = tl.load(first + node, searching, 0), tl.load(first + node + 1, searching, 0)
        high = end
        while tl.max(high - low) > 0:
            middle, is_open = (low + high) // 2, low < high
            is_below = tl.load(label + middle, is_open, 0) < wanted
            low = tl.where(is_open & is_below, middle + 1, low)
            high = tl.where(is_below, high, middle)
        hit = tl.load(label + low, low < end, -1) == wanted
        total += tl.load(score + low, hit, 0.0)
        reached = tl.where(hit, low, reached)
        total += tl.where(searching & ~hit & (node == 0), miss, 0.0)
        searching = searching & ~hit & (node > 0)
        total += tl.load(backoff + node, searching, 0.0)
        node = tl.load(link + node, searching, 0)
    tl.store(scores + n, total, n < size)
    tl.store(following + n, reached, n < size)
