"""Losses whose gradients were taken in the forward pass, and their way back into autograd."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype
from mctrain.losses.gradients import Gradients, with_backward


@dataclass(frozen=True)
class Solution:
    """A batch's losses (B), and the gradients of their sum if they were taken."""

    losses: Tensor
    layer_grads: Gradients  # by each layer's weight and bias
    # For each group in turn: its rows, and its gradients by the encoder's and predictor's outputs.
    # They stay in pieces until they are wanted, as the padded whole is larger.
    pieces: Sequence[Tensor]

    def gradients(self, inputs: Sequence[Tensor]) -> Gradients:
        """Return the gradients by the two `inputs`, then by the layers."""
        wholes = [torch.zeros_like(whole) for whole in inputs]
        _add_pieces(wholes, self.pieces, 1.0)
        return [*wholes, *self.layer_grads]


def differentiable_sums(
    solutions: Sequence[Solution], inputs: Sequence[Tensor], parameters: Sequence[Tensor | None]
) -> Tensor:
    """Return each solution's summed loss, as a function of `inputs` and of all their layers."""
    # The closure must not hold tensors: it outlives the backward pass, unlike those saved.
    layouts = [(whole.shape, whole.dtype) for whole in inputs]
    counts = [(len(solution.layer_grads), len(solution.pieces)) for solution in solutions]

    def backward(factors: Tensor, *saved: Tensor) -> Gradients:
        wholes = [factors.new_zeros(shape, dtype=dtype) for shape, dtype in layouts]
        layer_grads, unread = [], iter(saved)
        for factor, (layers, pieces) in zip(factors, counts, strict=True):
            layer_grads += [None if g is None else g * factor for g in islice(unread, layers)]
            _add_pieces(wholes, list(islice(unread, pieces)), factor)
        return [*wholes, *layer_grads]

    sums = torch.stack([solution.losses.sum() for solution in solutions])
    saved = [x for solution in solutions for x in (*solution.layer_grads, *solution.pieces)]
    return with_backward(sums, [*inputs, *parameters], backward, saved)


def _add_pieces(wholes: list[Tensor], pieces: Sequence[Tensor], factor: Tensor | float) -> None:
    for rows, *grads in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        for whole, grad in zip(wholes, grads, strict=True):
            # A float16 loss scale may itself be past float16's range.
            scaled = grad.to(score_dtype(grad.dtype)) * factor
            whole[:, : grad.shape[1]].index_add_(0, rows, scaled.to(whole.dtype))
