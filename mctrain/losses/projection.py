"""A linear layer outside autograd, for the losses that hold their own output layers."""

from functools import reduce

import torch
from torch import Tensor

from mctrain import kernels
from mctrain.kernels.precision import score_dtype


class Projection:
    """Multiplies rows of `dtype` by a weight, and sums the layer's gradients over many calls."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._kernels = kernels.kernels_for(weight.device)
        self._weight = weight.detach().to(dtype).contiguous()
        self._bias = None if bias is None else bias.detach().to(dtype).contiguous()
        self._weight_grad = weight.new_zeros(weight.shape, dtype=score_dtype(dtype))
        self._bias_grad = weight.new_zeros(len(weight), dtype=score_dtype(dtype))

    def __call__(self, rows: Tensor) -> Tensor:
        return self._kernels.linear(rows, self._weight, self._bias)

    def backward(self, rows: Tensor, output_grad: Tensor) -> Tensor:
        """Add to the layer's gradients, and return that of `rows` (N,J)."""
        rows_grad, weight_grad = self._kernels.linear_backward(output_grad, rows, self._weight)
        self._weight_grad += weight_grad
        self._bias_grad += output_grad.sum(0, dtype=self._bias_grad.dtype)
        return rows_grad

    def gradients(self) -> list[Tensor | None]:
        return [self._weight_grad, None if self._bias is None else self._bias_grad]


def product_dtype(*operands: Tensor) -> torch.dtype:
    """Return the dtype of the matrix products: autocast's if it is on, or the widest given."""
    device = operands[0].device
    dtype = reduce(torch.promote_types, [operand.dtype for operand in operands])
    if dtype != torch.float64 and torch.is_autocast_enabled(device.type):
        dtype = torch.get_autocast_dtype(device.type)
    return kernels.kernels_for(device).storage_dtype(dtype)
