"""From a cell's logits to the scores of its two arcs, and back."""

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype


def arc_scores(logits: Tensor, labels: Tensor) -> Tensor:
    """Return (3,N): the log-probabilities of blank and of the label, and the log-normaliser.

    `logits` is (N,V) and `labels` (N). A negative label marks padding, whose results are 0.
    """
    logits = logits.to(score_dtype(logits.dtype))
    normaliser = logits.logsumexp(1)
    symbol = logits.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    scores = torch.stack([logits[:, 0] - normaliser, symbol - normaliser, normaliser])
    return scores.where(labels >= 0, 0)


def logit_gradients(
    logits: Tensor, labels: Tensor, normaliser: Tensor, blank: Tensor, symbol: Tensor, cells: Tensor
) -> Tensor:
    """Return the rows `cells` of the gradient of `-(blank * log p(0) + symbol * log p(label))`.

    `logits` is (N,V), and `labels`, `normaliser`, `blank` and `symbol` are (N). The result has the
    dtype of `logits`, and is 0 for padding.
    """
    grad = (logits - normaliser[:, None]).exp() * (blank + symbol)[:, None]
    grad[:, 0] -= blank
    grad.scatter_add_(1, labels.clamp(min=0)[:, None], -symbol[:, None])
    return grad.where(labels[:, None] >= 0, 0)[cells].to(logits.dtype)
