"""Steps through a trie with failure links."""

import torch
from torch import Tensor

from mctrain.kernels.trie import TrieTables


def trie_step(trie: TrieTables, nodes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return each of `nodes`' score for its one of `labels`, and the node that follows."""
    # A child's key is its parent and its label. Those of all nodes after the root rise.
    keys = torch.repeat_interleave(trie.first.diff()) << 32 | trie.label[1:]
    scores, following = trie.score.new_zeros(nodes.shape), torch.zeros_like(nodes)
    searching = torch.ones_like(nodes, dtype=torch.bool)
    while searching.any():
        wanted = nodes << 32 | labels
        place = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
        hit = keys[place] == wanted
        paid = trie.score[place + 1].where(hit, trie.backoff[nodes].where(nodes > 0, trie.miss))
        scores += paid.where(searching, 0)
        following = (place + 1).where(searching & hit, following)
        searching, nodes = searching & ~hit & (nodes > 0), trie.link[nodes]
    return scores, following


def trie_expand(trie: TrieTables, nodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return (N,count) twice: `trie_step` of each of `nodes` (N) and each label under `count`."""
    labels = torch.arange(count, device=nodes.device)
    return trie_step(trie, *torch.broadcast_tensors(nodes[:, None], labels))
