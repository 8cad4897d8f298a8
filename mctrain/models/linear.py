"""A linear layer that a CPU runs faster when it only infers."""

import torch
from torch import Tensor, nn

_MIN_PRODUCTS = 2**24  # oneDNN compiles code for each shape, which less work would not repay


class Linear(nn.Linear):
    """In float32 torch calls MKL, which is half as fast as oneDNN on AMD processors."""

    def forward(self, x: Tensor) -> Tensor:
        if (
            not torch.compiler.is_compiling()
            and torch.is_inference_mode_enabled()
            and x.is_cpu
            and x.dtype == torch.float32
            and x.numel() * self.out_features >= _MIN_PRODUCTS
            and not torch.is_autocast_enabled("cpu")
            and torch.backends.mkldnn.is_available()
        ):
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return super().forward(x)
