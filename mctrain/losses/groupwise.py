"""Run a loss and its gradients on a few utterances at a time, so that logits never pile up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype
from mctrain.losses.band import Band


@dataclass(frozen=True)
class Group:
    """Some rows of a batch, cut to their own longest utterance."""

    rows: Tensor
    band: Band
    encoder_out: Tensor  # (B,T,J)
    predictor_out: Tensor  # (B,U+1,J)


# Gives a group's losses (B), then its gradients by encoder_out and predictor_out if it took them.
GroupLoss = Callable[[Group], Sequence[Tensor]]


class Projection:
    """A linear layer outside autograd, which sums its own gradients over many calls."""

    def __init__(self, weight: Tensor, bias: Tensor | None, band: Band, dtype: torch.dtype) -> None:
        self._linear = band.kernels.linear
        self._weight = weight.detach().to(dtype).contiguous()
        self._bias = None if bias is None else bias.detach().to(dtype).contiguous()
        self._weight_grad = weight.new_zeros(weight.shape, dtype=score_dtype(dtype))
        self._bias_grad = weight.new_zeros(len(weight), dtype=score_dtype(dtype))

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._linear(inputs, self._weight, self._bias)

    def backward(self, inputs: Tensor, output_grad: Tensor) -> Tensor:
        """Add to the layer's gradients, and return that of `inputs` (N,J)."""
        self._weight_grad += self._linear(output_grad.T, inputs.T)
        self._bias_grad += output_grad.sum(0, dtype=self._bias_grad.dtype)
        return self._linear(output_grad, self._weight.T)

    def gradients(self) -> list[Tensor | None]:
        return [self._weight_grad, None if self._bias is None else self._bias_grad]


def product_dtype(band: Band, *operands: Tensor) -> torch.dtype:
    """Return the dtype of the matrix products: autocast's if it is on, or the widest given."""
    dtype = reduce(torch.promote_types, [operand.dtype for operand in operands])
    if dtype != torch.float64 and torch.is_autocast_enabled(band.device.type):
        dtype = torch.get_autocast_dtype(band.device.type)
    return band.kernels.storage_dtype(dtype)


def run_groupwise(
    group_loss: GroupLoss,
    band: Band,
    inputs: tuple[Tensor, Tensor],
    dtype: torch.dtype,
    elements_per_frame: int,
    differentiate: bool,
) -> tuple[Tensor, list[Tensor]]:
    """Return the losses (B), and the gradients by `inputs` if `differentiate` is set.

    `inputs` are the encoder's and the predictor's outputs, which `group_loss` gets as `dtype`.
    """
    encoder_out, predictor_out = inputs
    losses = encoder_out.new_empty(len(encoder_out), dtype=score_dtype(dtype))
    grads = [losses.new_zeros(whole.shape) for whole in inputs if differentiate]
    with torch.no_grad(), torch.autocast(band.device.type, enabled=False):
        for rows, part in band.groups(band.kernels.GROUP_ELEMENTS // elements_per_frame):
            group = Group(
                rows,
                part,
                encoder_out[:, : part.starts.shape[1]].index_select(0, rows).to(dtype),
                predictor_out[:, : part.labels.shape[1]].index_select(0, rows).to(dtype),
            )
            losses[rows], *group_grads = group_loss(group)
            for grad, group_grad in zip(grads, group_grads, strict=True):
                grad[:, : group_grad.shape[1]].index_copy_(0, rows, group_grad.to(grad.dtype))
    return losses, grads
