"""Steps through a trie with failure links."""

import numpy as np
import torch
from torch import Tensor

from mctrain.kernels.cpu.launch import serial
from mctrain.kernels.trie import TrieTables


def trie_step(trie: TrieTables, nodes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    scores, following = _step(*_arrays(trie), nodes.numpy().ravel(), labels.numpy().ravel())
    shape = nodes.shape
    return torch.from_numpy(scores.reshape(shape)), torch.from_numpy(following.reshape(shape))


def trie_expand(trie: TrieTables, nodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    scores, following = _expand(*_arrays(trie), nodes.numpy().ravel(), count)
    return torch.from_numpy(scores), torch.from_numpy(following)


def _arrays(trie: TrieTables) -> list[object]:
    return [x.numpy() if isinstance(x, Tensor) else x for x in trie]


@serial
def _step(
    first: np.ndarray,
    label: np.ndarray,
    score: np.ndarray,
    link: np.ndarray,
    backoff: np.ndarray,
    miss: float,
    nodes: np.ndarray,
    labels: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    scores, following = np.zeros(len(nodes), np.float32), np.zeros(len(nodes), np.int64)
    for n, node in enumerate(nodes):
        while True:
            child = first[node] + np.searchsorted(label[first[node] : first[node + 1]], labels[n])
            if child < first[node + 1] and label[child] == labels[n]:
                scores[n] += score[child]
                following[n] = child
                break
            scores[n] += backoff[node] if node else miss
            if not node:
                break
            node = link[node]
    return scores, following


@serial
def _expand(
    first: np.ndarray,
    label: np.ndarray,
    score: np.ndarray,
    link: np.ndarray,
    backoff: np.ndarray,
    miss: float,
    nodes: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    scores = np.empty((len(nodes), count), np.float32)
    following = np.zeros((len(nodes), count), np.int64)
    for n, node in enumerate(nodes):
        paid = 0.0
        while True:
            for child in range(first[node], first[node + 1]):
                if label[child] < count and not following[n, label[child]]:
                    scores[n, label[child]], following[n, label[child]] = paid + score[child], child
            if not node:
                break
            paid, node = paid + backoff[node], link[node]
        for missing in range(count):
            if not following[n, missing]:
                scores[n, missing] = paid + miss
    return scores, following
