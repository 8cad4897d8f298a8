"""A linear layer outside autograd, for the losses that hold their own output layers."""

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype


def storage_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which the kernels take activations and logits of `dtype`."""
    return dtype


class Projection:
    """`rows @ weight.T + bias` in `dtype`. It sums its own gradients over many backward calls."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._weight = weight.detach().to(dtype).contiguous()
        self._bias = None if bias is None else bias.detach().to(dtype).contiguous()
        self._transposed_grad = weight.new_zeros(weight.shape[::-1], dtype=score_dtype(dtype))
        self._bias_grad = weight.new_zeros(len(weight), dtype=score_dtype(dtype))

    def __call__(self, rows: Tensor) -> Tensor:
        """Map (N,J) to (N,V)."""
        return torch.nn.functional.linear(rows, self._weight, self._bias)

    def backward(self, rows: Tensor, output_grad: Tensor) -> Tensor:
        """Add to the layer's gradients, and return that of `rows`."""
        rows_grad, transposed_grad = self._backward_products(rows, output_grad)
        self._transposed_grad.add_(transposed_grad)
        self._bias_grad.add_(output_grad.sum(0, dtype=self._bias_grad.dtype))
        return rows_grad

    def gradients(self) -> list[Tensor | None]:
        """Return the gradients by the weight and the bias so far."""
        return [self._transposed_grad.T, None if self._bias is None else self._bias_grad]

    def _backward_products(self, rows: Tensor, output_grad: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradients by `rows` and by `weight.T`."""
        # These gradients come before any loss scaling, and their sum can pass fp16's range.
        wide = torch.float32 if self.dtype == torch.float16 else self.dtype
        return output_grad @ self._weight, rows.T.to(wide) @ output_grad.to(wide)
