"""From a cell's logits to the scores of its two arcs, and back."""

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype


def arc_scores(
    logits: Tensor, labels: Tensor, places: Tensor | None = None, scores: Tensor | None = None
) -> Tensor:
    """Return (3,N): the log-probabilities of blank and of the label, and the log-normaliser.

    `logits` is (N,V) and `labels` (N). A negative label marks padding, whose results are 0.
    Given `places` (N) and `scores` (3,M), it writes those columns of `scores`, and returns that.
    """
    logits = logits.to(score_dtype(logits.dtype))
    normaliser = logits.logsumexp(1)
    symbol = logits.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    columns = torch.stack([logits[:, 0] - normaliser, symbol - normaliser, normaliser])
    columns = columns.where(labels >= 0, 0)
    return columns if scores is None or places is None else scores.index_copy_(1, places, columns)


def logit_gradients(
    logits: Tensor,
    labels: Tensor,
    normaliser: Tensor,
    blank: Tensor,
    symbol: Tensor,
    places: Tensor | None = None,
    cells: Tensor | None = None,
    overwrite: bool = False,
) -> Tensor:
    """Return the gradient by `logits` (N,V) of `-(blank * log p(0) + symbol * log p(label))`.

    `labels` is (N). So are `normaliser`, `blank` and `symbol`, unless `places` (N) says where in
    them each row's values are. The result has the dtype of `logits`, and is 0 for padding. With
    `cells` it has only those rows. With `overwrite` it may take the memory of `logits`.
    """
    if places is not None:
        normaliser, blank, symbol = normaliser[places], blank[places], symbol[places]
    grad = (logits - normaliser[:, None]).exp() * (blank + symbol)[:, None]
    grad[:, 0] -= blank
    grad.scatter_add_(1, labels.clamp(min=0)[:, None], -symbol[:, None])
    grad = grad.where(labels[:, None] >= 0, 0).to(logits.dtype)
    return grad if cells is None else grad[cells]
