"""A Conformer whose middle layers run at half the frame rate, and which can learn to stream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mctrain.errors import require
from mctrain.features import FRAMES_PER_SECOND
from mctrain.models.conformer_layers import LOOKAHEAD, SUBSAMPLING, ConformerLayer, Subsampling
from mctrain.models.conformer_masks import AttentionMask, FrameMask, LayerCache, rotary_angles
from mctrain.models.encoder import Chunking, Encoder, EncoderConfig

# In frames. Each training batch draws one of each, and 0 is the whole utterance.
_TRAINING_CHUNKS = (4, 8, 16, 0)
_TRAINING_LEFT_CONTEXTS = (32, 64, 128)
Caches = Sequence[tuple[LayerCache, LayerCache]]  # of each layer's attention and convolution


@dataclass(frozen=True)
class ConformerConfig(EncoderConfig):
    """The presets in `conf/encoder` give the sizes."""

    layers: int
    width: int
    attention_heads: int
    feed_forward: int
    kernel_size: int
    subsampling_channels: int
    dropout: float
    half_rate_layers: int = 0  # in the middle, which see each pair of frames as one
    streaming: bool = False  # causal convolutions, and attention that trains in chunks
    kind: Literal["conformer"] = "conformer"

    def __post_init__(self) -> None:
        for name in ("layers", "width", "attention_heads", "feed_forward", "subsampling_channels"):
            require(getattr(self, name) > 0, name, "positive", getattr(self, name))
        even_heads = self.width % (2 * self.attention_heads) == 0
        require(even_heads, "width", "a multiple of twice attention_heads", self.width)
        odd = self.kernel_size > 0 and self.kernel_size % 2 == 1
        require(odd, "kernel_size", "positive and odd", self.kernel_size)
        require(0 <= self.dropout < 1, "dropout", "from 0 to below 1", self.dropout)
        require(self.half_rate_layers >= 0, "half_rate_layers", "0 or more", self.half_rate_layers)

    def build(self, mel_bins: int) -> "Conformer":
        sizes = self.width, self.attention_heads, self.feed_forward, self.kernel_size
        layers = [ConformerLayer(*sizes, self.dropout, self.streaming) for _ in range(self.layers)]
        subsampling = Subsampling(mel_bins, self.subsampling_channels, self.width, self.streaming)
        halved = min(self.half_rate_layers, max(0, self.layers - 2))  # never the first or the last
        first = (self.layers - halved) // 2
        head_width = self.width // self.attention_heads
        return Conformer(
            subsampling, layers, range(first, first + halved), head_width, self.streaming
        )


class Conformer(Encoder):
    takes = "fbank"
    frame_seconds = SUBSAMPLING / FRAMES_PER_SECOND

    def __init__(
        self,
        subsampling: Subsampling,
        layers: list[ConformerLayer],
        middle: range,
        head_width: int,
        streams: bool,
    ) -> None:
        super().__init__()
        self.width, self.head_width = subsampling.output.out_features, head_width
        self.middle, self.streams = middle, streams
        self.past_convolved = layers[0].convolution.past
        self.subsampling = subsampling
        self.layers = nn.ModuleList(layers)

    def output_lengths(self, input_lengths: Tensor) -> Tensor:
        return subsampled_lengths(input_lengths, self.streams)

    def checkpoint_activations(self) -> None:
        for layer in self.layers:
            cast(ConformerLayer, layer).recomputes = True

    def forward(
        self, inputs: Tensor, input_lengths: Tensor, chunking: Chunking | None = None
    ) -> Tensor:
        def attends(valid: Tensor, stride: int) -> Tensor:
            if chunking is None:
                return valid[:, None, None]
            frames = torch.arange(valid.shape[1], device=valid.device) * stride
            first = (frames // chunking.frames * chunking.frames)[:, None]
            in_reach = (first - chunking.left <= frames) & (frames < first + chunking.frames)
            return valid[:, None, None] & in_reach | (frames[:, None] == frames)

        return self._encode(inputs, input_lengths, attends, None)

    def sample_chunking(self) -> Chunking | None:
        if not self.streams:
            return None
        choices = _TRAINING_CHUNKS, _TRAINING_LEFT_CONTEXTS
        frames, left = (sizes[torch.randint(len(sizes), ())] for sizes in choices)
        return Chunking(frames, left) if frames else None

    def first_caches(self, chunking: Chunking) -> tuple[Tensor, Tensor]:
        """For one stream: attention's (L, left, 1, D), and convolution's (L, kernel - 1, 1, D)."""
        zeros, layers = next(self.parameters()).new_zeros, len(self.layers)
        attended = zeros(layers, chunking.left, 1, self.width)
        return attended, zeros(layers, self.past_convolved, 1, self.width)

    def step(
        self,
        inputs: Tensor,
        input_lengths: Tensor,
        attended: Tensor,
        convolved: Tensor,
        inputs_seen: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One chunk of each stream, with its lookahead. Returns its frames and the next caches."""
        left = attended.shape[1]

        def attends(valid: Tensor, stride: int) -> Tensor:
            ages = torch.arange(left, 0, -stride, device=valid.device)
            return torch.cat([ages <= inputs_seen[:, None] // SUBSAMPLING, valid], 1)[:, None, None]

        # A layer at half the rate needs only half of its attention cache.
        spare = [left // 2 if number in self.middle else 0 for number in range(len(self.layers))]
        caches = [
            (
                LayerCache(attended[n, unused:].transpose(0, 1)),
                LayerCache(convolved[n].transpose(0, 1)),
            )
            for n, unused in enumerate(spare)
        ]
        x = self._encode(inputs, input_lengths, attends, caches)
        pairs = zip(caches, spare, strict=True)
        attended = torch.stack([F.pad(cache.frames, (0, 0, n, 0)) for (cache, _), n in pairs])
        convolved = torch.stack([cache.frames for _, cache in caches])
        return x, attended.transpose(1, 2), convolved.transpose(1, 2)

    def run_layers(
        self,
        x: Tensor,
        mask_at: Callable[[int], FrameMask],
        is_paired: Tensor,
        run_layer: Callable[[int, Tensor, FrameMask], Tensor],
    ) -> Tensor:
        """All that follows the subsampling, for padded, packed and streamed frames alike.

        Args:
            x: (B, T, D).
            mask_at: Gives the mask for every frame (1), or for every second one (2).
            is_paired: (B, T/2): whether an even frame is followed by one of the same utterance.
            run_layer: Runs the layer of a number on frames, under a mask.
        """

        def run(numbers: range, x: Tensor, mask: FrameMask) -> Tensor:
            for number in numbers:
                x = run_layer(number, x, mask)
            return x

        full_rate = mask_at(1)
        x = run(range(self.middle.start), x, full_rate)
        if self.middle:
            firsts, seconds = x[:, ::2], F.pad(x, (0, 0, 0, 1))[:, 1::2]
            pairs = (firsts + seconds.where(is_paired[..., None], firsts)) / 2
            change = run(self.middle, pairs, mask_at(2)) - pairs
            x = x + change.index_select(1, torch.arange(x.shape[1], device=x.device) // 2)
        return run(range(self.middle.stop, len(self.layers)), x, full_rate)

    def _encode(
        self,
        inputs: Tensor,
        input_lengths: Tensor,
        attends: Callable[[Tensor, int], Tensor],
        caches: Caches | None,
    ) -> Tensor:
        """`attends` gives attention's mask for the valid frames at a stride."""
        x = self.subsampling(inputs)
        frames = torch.arange(x.shape[1], device=x.device)
        lengths = self.output_lengths(input_lengths).to(x.device, non_blocking=True)
        valid = frames < lengths.clamp(min=1)[:, None]  # attention needs a key, if only a dummy

        def mask_at(stride: int) -> AttentionMask:
            kept = valid if stride == 1 else valid[:, ::stride]
            seen = attends(kept, stride)
            positions = torch.arange(seen.shape[3], device=seen.device)
            return AttentionMask(kept, seen, rotary_angles(positions, self.head_width))

        def run_layer(number: int, x: Tensor, mask: FrameMask) -> Tensor:
            return self.layers[number](x, mask, *(caches[number] if caches else ()))

        return self.run_layers(x, mask_at, frames[::2] + 1 < lengths[:, None], run_layer)


def subsampled_lengths(input_lengths: Tensor, streams: bool) -> Tensor:
    """The frames that a Conformer gives for these numbers of input frames."""
    return (input_lengths - LOOKAHEAD * streams).clamp(min=0) // SUBSAMPLING
