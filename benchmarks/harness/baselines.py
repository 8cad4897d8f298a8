"""What the loss step is compared with: its matrix products alone, and torchaudio's loss."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from benchmarks.harness.workloads import CONFIG, HIDDEN, Head, Inputs, Shapes
from mctrain.kernels.cpu import Projections


class Floor:
    """A step's three matrix products (forward and two gradients), on unpadded rows."""

    def __init__(self, vocabulary: int) -> None:
        self.block_rows = 2048
        self.weight = torch.randn(vocabulary, HIDDEN)
        self.hidden = torch.randn(self.block_rows, HIDDEN)
        self.logits = torch.randn(self.block_rows, vocabulary)
        self.weight_grad = torch.empty_like(self.weight)
        self.hidden_grad = torch.empty_like(self.hidden)
        self.projections = Projections([(self.weight, None)], torch.float32)

    def with_torch_mm(self, shapes: Shapes) -> None:
        for rows in self._blocks(shapes):
            hidden, logits = self.hidden[:rows], self.logits[:rows]
            torch.mm(hidden, self.weight.T, out=logits)
            torch.mm(logits, self.weight, out=self.hidden_grad[:rows])
            torch.mm(logits.T, hidden, out=self.weight_grad)

    def with_onednn(self, shapes: Shapes) -> None:
        for rows in self._blocks(shapes):
            hidden, logits = self.hidden[:rows], self.logits[:rows]
            self.projections(hidden, [(0, slice(0, rows))])
            self.projections.backward_products(0, hidden, logits)

    def _blocks(self, shapes: Shapes) -> list[int]:
        frames, positions = shapes[:, 0], shapes[:, 1] + 1
        rows = int((frames * (CONFIG.band + 1) + positions + frames * positions / HIDDEN).sum())
        return [min(self.block_rows, rows - done) for done in range(0, rows, self.block_rows)]


def torchaudio_loss(heads: Sequence[Head], batch: Sequence[Inputs]) -> Tensor:
    """Return the unpruned loss, with its joiners."""
    return torch.stack(list(map(_unpruned, (head.joiner for head in heads), batch))).sum()


def _unpruned(joiner: nn.Linear, inputs: Inputs) -> Tensor:
    from torchaudio.functional import rnnt_loss

    logits = joiner((inputs.encoder_out[:, :, None] + inputs.predictor_out[:, None]).tanh_())
    labels = inputs.targets, inputs.frame_lengths, inputs.target_lengths
    return rnnt_loss(
        logits, *(x.to(logits.device, torch.int32) for x in labels), 0, reduction="sum"
    )


def torchaudio_sample(shapes: Shapes, vocabulary: int) -> Shapes:
    """Return as much of a batch as gives torchaudio 2**27 logits."""
    frames, tokens = shapes.max(0)
    return shapes[: max(1, 2**27 // (frames * (tokens + 1) * vocabulary))]
