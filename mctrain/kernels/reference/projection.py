"""Linear layers outside autograd, for the losses that hold their own output layers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mctrain.kernels.precision import score_dtype

Layer = tuple[Tensor, Tensor | None]  # a weight (V,J) and a bias (V)
Shares = Sequence[tuple[int, slice]]  # the layer that takes each run of rows


def storage_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which the kernels take activations and logits of `dtype`."""
    return dtype


class Projections:
    """Several layers `rows @ weight.T + bias` of one J, in `dtype`. They sum their own gradients.

    All get one V, a multiple of 16, as cuBLAS's fast kernels want. Added tokens get logits of -inf.
    """

    multiple = 16

    def __init__(self, layers: Sequence[Layer], dtype: torch.dtype) -> None:
        self._weights, self._biases = _stacked(layers, self.multiple, dtype)
        # These gradients come before any loss scaling, and their sum can pass fp16's range.
        self._grad_dtype = torch.float32 if dtype == torch.float16 else dtype
        self._weight_grads = torch.empty_like(self._weights, dtype=self._grad_dtype)
        self._bias_grads = torch.empty_like(self._biases, dtype=score_dtype(dtype))
        self._unwritten = set(range(len(layers)))

    def __call__(self, rows: Tensor, shares: Shares) -> Tensor:
        """Map (N,J) to (N,V)."""
        logits = rows.new_empty(len(rows), self._biases.shape[1])
        for layer, part in shares:
            torch.addmm(self._biases[layer], rows[part], self._weights[layer].T, out=logits[part])
        return logits

    def backward(self, rows: Tensor, logit_grad: Tensor, shares: Shares) -> Tensor:
        """Add to the layers' gradients, and return that of `rows`."""
        rows_grad, sum_dtype = torch.empty_like(rows), self._bias_grads.dtype
        wide_rows, wide_grad = rows.to(self._grad_dtype), logit_grad.to(self._grad_dtype)
        for layer, part in shares:
            grad = wide_grad[part]
            torch.mm(logit_grad[part], self._weights[layer], out=rows_grad[part])
            if layer in self._unwritten:
                self._unwritten.remove(layer)
                torch.mm(grad.T, wide_rows[part], out=self._weight_grads[layer])
                torch.sum(grad, 0, dtype=sum_dtype, out=self._bias_grads[layer])
            else:
                self._add(layer, grad.T @ wide_rows[part], grad.sum(0, dtype=sum_dtype))
        return rows_grad

    def gradients(self) -> list[Tensor]:
        """Return the gradients so far by the weights (layers,V,J) and the biases (layers,V)."""
        while self._unwritten:
            layer = self._unwritten.pop()
            self._weight_grads[layer].zero_()
            self._bias_grads[layer].zero_()
        return [self._weight_grads, self._bias_grads]

    def _add(self, layer: int, weight_grad: Tensor, bias_grad: Tensor) -> None:
        """Sums of several products are kept in float32 or wider."""
        self._weight_grads = self.gradients()[0].to(self._bias_grads.dtype)
        self._weight_grads[layer].add_(weight_grad)
        self._bias_grads[layer].add_(bias_grad)


def _stacked(layers: Sequence[Layer], multiple: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the weights (layers,V,J) and the biases (layers,V), in a fixed number of launches."""
    model, sizes = layers[0][0], [len(weight) for weight, _ in layers]
    size, hidden = -(-max(sizes) // multiple) * multiple, model.shape[1]
    zeros = model.new_zeros(max(size, (size - min(sizes)) * hidden))
    masks = model.new_full((size,), -torch.inf)
    weights, biases = [], []
    for weight, bias in layers:
        added = size - len(weight)
        weights += [weight.detach().flatten(), zeros[: added * hidden]]
        biases += [zeros[: len(weight)] if bias is None else bias.detach(), masks[:added]]
    flat, split = torch.cat(weights + biases).to(dtype), len(layers) * size * hidden
    return flat[:split].view(-1, size, hidden), flat[split:].view(-1, size)
