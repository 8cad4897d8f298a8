"""A transducer's training step from stock parts: torchaudio's Conformer and loss, lhotse's data."""

from collections.abc import Iterator
from pathlib import Path

import torch
from lhotse import CutSet, Fbank
from lhotse.dataset import (
    DynamicBucketingSampler,
    K2SpeechRecognitionDataset,
    OnTheFlyFeatures,
    PerturbSpeed,
    SpecAugment,
)
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from torchaudio.functional import rnnt_loss
from torchaudio.models import Conformer

from mctrain.models.conformer import ConformerConfig
from mctrain.models.conformer_layers import Subsampling
from mctrain.models.precision import has_fast_bfloat16
from mctrain.models.transducer import TransducerSpec
from mctrain.text.tokenizer import Tokenizer


def usual_batches(manifest: Path, max_seconds: float, workers: int) -> DataLoader:
    dataset = K2SpeechRecognitionDataset(
        cut_transforms=[PerturbSpeed([0.9, 1.1], p=2 / 3)],
        input_transforms=[SpecAugment(time_warp_factor=None)],
        input_strategy=OnTheFlyFeatures(Fbank()),
        return_cuts=True,
    )
    sampler = DynamicBucketingSampler(
        CutSet.from_file(manifest), max_duration=max_seconds, num_buckets=10, shuffle=True
    )
    return DataLoader(dataset, None, sampler=sampler, num_workers=workers)


class PlainModel(nn.Module):
    """It has our subsampling, predictor and joiner, so that the sizes match."""

    def __init__(self, sizes: ConformerConfig, vocabulary: int) -> None:
        super().__init__()
        self.subsampling = Subsampling(80, sizes.subsampling_channels, sizes.width, streaming=False)
        self.conformer = Conformer(
            sizes.width,
            sizes.attention_heads,
            sizes.feed_forward,
            sizes.layers,
            sizes.kernel_size,
            sizes.dropout,
        )
        self.head = TransducerSpec(sizes.width, 2).build(sizes.width, vocabulary)
        for layer in self.conformer.conformer_layers:  # in bfloat16 oneDNN can hang on these
            depthwise = layer.conv_module.sequential[2]
            in_float32 = torch.autocast("cpu", enabled=False)(depthwise.forward)
            depthwise.forward = lambda x, own=in_float32: own(x.float())

    def forward(self, features: Tensor, lengths: Tensor, tokens: list[Tensor]) -> Tensor:
        frames, head = lengths // 4, self.head
        targets = pad_sequence(tokens, batch_first=True).to(features.device)
        encoded = self.conformer(self.subsampling(features)[:, : frames.max()], frames)[0]
        predicted = head.predictor(head.predictor.contexts(targets))
        logits = head.join(head.encoder_projection(encoded)[:, :, None], predicted[:, None])
        counts = torch.tensor(list(map(len, tokens))).to(frames)
        return rnnt_loss(logits.float(), targets.int(), frames.int(), counts.int(), blank=0)


def plain_steps(
    manifest: Path,
    sizes: ConformerConfig,
    tokenizer: Tokenizer,
    max_seconds: float,
    device: torch.device,
) -> Iterator[float]:
    """Takes a step for each item, which is its seconds of audio."""
    model = PlainModel(sizes, tokenizer.size).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for batch in usual_batches(manifest, max_seconds, workers=1):
        labels = batch["supervisions"]
        tokens = [torch.tensor(tokenizer.encode(text)) for text in labels["text"]]
        with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device)):
            loss = model(batch["inputs"].to(device), labels["num_frames"].to(device), tokens)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
        yield sum(cut.duration for cut in labels["cut"])
