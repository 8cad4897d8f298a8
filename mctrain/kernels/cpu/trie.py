"""Steps through a trie with failure links, as of an n-gram model. Node 0 is the root.

A node's children are `first[node]` to `first[node + 1]`, in the order of their labels.
"""

import numpy as np

from mctrain.kernels.cpu.launch import serial


@serial
def step(
    first: np.ndarray,
    label: np.ndarray,
    score: np.ndarray,
    link: np.ndarray,
    backoff: np.ndarray,
    miss: float,
    nodes: np.ndarray,
    labels: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's score for one label, and the node that follows. The root's failure is `miss`."""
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
def expand(
    first: np.ndarray,
    label: np.ndarray,
    score: np.ndarray,
    link: np.ndarray,
    backoff: np.ndarray,
    miss: float,
    nodes: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """As `step`, for each of the first `count` labels."""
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
