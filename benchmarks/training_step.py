"""Time and peak memory of the large model's whole training step, and the loss's share of it.

python -m benchmarks.training_step; docs/loss-speed.md has the method.
"""

from functools import partial
from pathlib import Path
from statistics import median

import torch
import yaml
from torch import Tensor, nn

from benchmarks.harness.meters import default_device, describe, peak_megabytes, seconds
from benchmarks.harness.workloads import HIDDEN, Head, Inputs, describe_shapes, read_shapes
from mctrain.features import FRAMES_PER_SECOND
from mctrain.models.conformer import ConformerConfig
from mctrain.models.predictors import StatelessPredictor

ENCODER_FILE = Path(__file__).parents[1] / "conf/encoder/large.yaml"
MEL_BINS, VOCABULARY, CONTEXT, REPEATS = 80, 500, 2, 3


class Model(nn.Module):
    """The large encoder at the full rate, as peers have it, with one head and no tokenizer."""

    def __init__(self) -> None:
        super().__init__()
        sizes = yaml.safe_load(ENCODER_FILE.read_text()) | {"half_rate_layers": 0}
        self.encoder = ConformerConfig(**sizes).build(MEL_BINS)
        self.projection = nn.Linear(self.encoder.width, HIDDEN)
        self.predictor = StatelessPredictor(VOCABULARY, HIDDEN, CONTEXT)
        self.head = Head(VOCABULARY)

    def forward(self, features: Tensor, lengths: Tensor, labels: Inputs) -> Tensor:
        encoder_out = self.projection(self.encoder(features, lengths))
        predictor_out = self.predictor(self.predictor.contexts(labels.targets))
        frames = self.encoder.output_lengths(lengths)
        inputs = Inputs(encoder_out, predictor_out, labels.targets, frames, labels.target_lengths)
        return self.head(inputs)


def main() -> None:
    torch.manual_seed(0)
    device = default_device()
    on_gpu = device.type == "cuda"
    shapes = read_shapes()[: 30 if on_gpu else 4]
    model = Model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    inputs = Inputs.draw(shapes, VOCABULARY, device)
    lengths = inputs.frame_lengths * round(model.encoder.frame_seconds * FRAMES_PER_SECOND)
    features = torch.randn(len(shapes), int(lengths.max()), MEL_BINS, device=device)
    autocast = partial(torch.autocast, device.type, torch.bfloat16, enabled=on_gpu)

    def whole_step() -> None:
        optimizer.zero_grad()
        with autocast():
            loss = model(features, lengths, inputs)
        loss.backward()
        optimizer.step()

    def loss_step() -> None:
        with autocast():
            loss = model.head(inputs)
        loss.backward()

    loss_step()
    megabytes = peak_megabytes(lambda: [whole_step() for _ in range(2)], device)
    times = [(seconds(whole_step, device), seconds(loss_step, device)) for _ in range(REPEATS)]
    whole, loss = map(median, zip(*times, strict=True))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    print(f"The training step in {'bf16' if on_gpu else 'fp32'}: {describe(device)}.", end=" ")
    print(describe_shapes(), end="\n\n")
    print("| Parameters | Utterances | Audio, s | Step, ms | Peak, MB | Loss step, ms | Share |")
    print("|--:" * 7 + "|")
    print(
        f"| {parameters / 1e6:.0f} M | {len(shapes)} | {lengths.sum() / FRAMES_PER_SECOND:.0f} "
        f"| {1000 * whole:,.0f} | {megabytes:,.0f} | {1000 * loss:,.1f} | {loss / whole:.1%} |"
    )


if __name__ == "__main__":
    main()
