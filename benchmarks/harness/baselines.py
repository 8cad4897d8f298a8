"""What the loss step is compared with: its matrix products alone, and torchaudio's loss."""

from collections.abc import Callable

import torch
from torch import nn

from benchmarks.harness.workloads import CONFIG, HIDDEN, Inputs, Shapes
from mctrain.kernels import kernels_for


class Floor:
    """A step's three matrix products (forward and two gradients), on unpadded rows."""

    def __init__(self, vocabulary: int, device: torch.device) -> None:
        self.block_rows = 2048 if device.type == "cpu" else 16_384
        self.weight = torch.randn(vocabulary, HIDDEN, device=device)
        self.hidden = torch.randn(self.block_rows, HIDDEN, device=device)
        self.logits = torch.randn(self.block_rows, vocabulary, device=device)
        self.weight_grad = torch.empty_like(self.weight)
        self.hidden_grad = torch.empty_like(self.hidden)
        self.projection = kernels_for(device).Projection(self.weight, None, torch.float32)

    def with_torch_mm(self, shapes: Shapes) -> None:
        for rows in self._blocks(shapes):
            hidden, logits = self.hidden[:rows], self.logits[:rows]
            torch.mm(hidden, self.weight.T, out=logits)
            torch.mm(logits, self.weight, out=self.hidden_grad[:rows])
            torch.mm(logits.T, hidden, out=self.weight_grad)

    def with_our_product(self, shapes: Shapes) -> None:
        for rows in self._blocks(shapes):
            hidden, logits = self.hidden[:rows], self.logits[:rows]
            self.projection(hidden)
            self.projection._backward_products(hidden, logits)

    def _blocks(self, shapes: Shapes) -> list[int]:
        frames, positions = shapes[:, 0], shapes[:, 1] + 1
        rows = int((frames * (CONFIG.band + 1) + positions + frames * positions / HIDDEN).sum())
        return [min(self.block_rows, rows - done) for done in range(0, rows, self.block_rows)]


def torchaudio_step(joiner: nn.Linear, inputs: Inputs, rnnt_loss: Callable) -> None:
    """Run the joiner and the unpruned loss, forward and backward.

    A whole batch can need 100 GB, so it goes in slices of at most 2**28 logits (2**31 on a GPU).
    """
    device = inputs.encoder_out.device
    each = inputs.encoder_out.shape[1] * inputs.predictor_out.shape[1] * joiner.out_features
    size = max(1, (2**28 if device.type == "cpu" else 2**31) // each)
    for encoder_out, predictor_out, targets, *lengths in zip(
        *(tensor.split(size) for tensor in vars(inputs).values()), strict=True
    ):
        frames, tokens = (int(length.max()) for length in lengths)
        hidden = encoder_out[:, :frames, None] + predictor_out[:, None, : tokens + 1]
        labels = [tensor.to(device, torch.int32) for tensor in (targets[:, :tokens], *lengths)]
        rnnt_loss(joiner(hidden.tanh_()), *labels, blank=0, reduction="sum").backward()
