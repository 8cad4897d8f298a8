"""Low-rank adapters (LoRA; Hu et al., 2022) on linear layers, and their merging into those."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mctrain.models.linear import Linear


class AdaptedLinear(Linear):
    """Its weight is `weight + adapter_up @ adapter_down`."""

    adapter_down: nn.Parameter
    adapter_up: nn.Parameter

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + F.linear(F.linear(x, self.adapter_down), self.adapter_up)


def add_adapters(network: nn.Module, rank: int) -> None:
    """Give each linear layer of `network` an adapter, which at first changes nothing."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            outputs, inputs = layer.weight.shape
            layer.__class__ = AdaptedLinear
            layer.adapter_down = nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
            layer.adapter_up = nn.Parameter(torch.zeros(outputs, rank))


@torch.no_grad()
def merge_adapters(network: nn.Module) -> None:
    """Leave plain linear layers that compute the same."""
    for layer in [part for part in network.modules() if isinstance(part, AdaptedLinear)]:
        layer.weight = nn.Parameter(layer.weight.addmm(layer.adapter_up, layer.adapter_down))
        del layer.adapter_down, layer.adapter_up
        layer.__class__ = Linear  # type: ignore[assignment]
