"""Runs the encoder on any number of inputs, in batches of like length."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mctrain.features import FRAMES_PER_SECOND
from mctrain.inference.read_ahead import thread_pool
from mctrain.inference.segments import split_at_pauses
from mctrain.mixing.by_length import batches_by_length
from mctrain.models.encoder import Chunking
from mctrain.models.precision import has_fast_bfloat16
from mctrain.models.recognizer import Recognizer

_BATCH_SECONDS = {"cpu": 60}  # a CPU is fastest while a layer's activations fit in its cache
_DEVICE_BATCH_SECONDS = 600
_BATCHES_PER_WORKER = 2  # with fewer, some would idle while the last ends


@dataclass(frozen=True)
class Encoded:
    """The encoder's output for one input."""

    frames: Tensor  # (T, D)
    inputs: Tensor
    first_frame: int = 0  # where they start in the audio


@dataclass(frozen=True)
class Padded:
    frames: Tensor  # (B, T, D)
    lengths: Tensor

    @classmethod
    def of(cls, items: Sequence[Encoded]) -> Self:
        frames = [item.frames for item in items]
        return cls(pad_sequence(frames, batch_first=True), torch.tensor(list(map(len, frames))))


def encode(
    model: Recognizer, inputs: Sequence[Tensor], chunking: Chunking | None = None
) -> list[Encoded]:
    """The encoder's output for each input, in float32. A GPU computes it in bfloat16."""
    device = model.device
    is_half = device.type == "cuda" and has_fast_bfloat16(device)

    @torch.inference_mode()
    def encode_batch(rows: list[int]) -> dict[int, Encoded]:
        batch = [inputs[row] for row in rows]
        padded = pad_sequence(batch, batch_first=True).to(device, non_blocking=True)
        with torch.autocast("cuda", torch.bfloat16) if is_half else nullcontext():
            frames, lengths = model(padded, torch.tensor(list(map(len, batch))), chunking)
        triples = zip(rows, frames.float(), lengths.tolist(), strict=True)
        return {row: Encoded(values[:length], inputs[row]) for row, values, length in triples}

    batches, by_row = list(like_lengths(model, inputs)), {}
    with _cores_shared(len(batches) if device.type == "cpu" else 1) as each:
        for part in each(encode_batch, batches):
            by_row.update(part)
    return [by_row[row] for row in range(len(inputs))]


@contextmanager
def _cores_shared(jobs: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that shares out torch's threads. A core gets more done on a batch of its own."""
    threads = torch.get_num_threads()
    if (workers := min(threads, jobs // _BATCHES_PER_WORKER)) < 2:
        yield map
        return
    with thread_pool(workers, threads // workers) as pool:
        yield pool.map


def encode_joined(model: Recognizer, inputs: Sequence[Tensor]) -> list[Encoded]:
    """As `encode`, but a long input is encoded in segments, whose frames are then joined.

    Digital silence at the start is not encoded: it can hold no word, and few models know it.
    """
    stride, joined = round(model.encoder.frame_seconds * FRAMES_PER_SECOND), []
    silent = [model.frontend.silence_at_start(whole) // stride for whole in inputs]
    rows = stride * model.frontend.rows_per_frame
    inputs = [whole[frames * rows :] for whole, frames in zip(inputs, silent, strict=True)]
    split = [
        list(split_at_pauses([whole], model.frontend, model.spec.segment_seconds))
        for whole in inputs
    ]
    encoded = iter(encode(model, [segment.inputs for segments in split for segment in segments]))
    for whole, segments, first_frame in zip(inputs, split, silent, strict=True):
        parts = []
        for segment in segments:
            stop = segment.own_stop and (segment.own_stop - segment.start) // stride
            parts.append(next(encoded).frames[(segment.own_start - segment.start) // stride : stop])
        joined.append(Encoded(torch.cat(parts), whole, first_frame))
    return joined


def like_lengths(
    model: Recognizer, inputs: Sequence[Tensor], batches_at_once: int = 1
) -> Iterator[list[int]]:
    """Batches of positions in `inputs`."""
    limit = batches_at_once * _BATCH_SECONDS.get(model.device.type, _DEVICE_BATCH_SECONDS)
    return map(
        np.ndarray.tolist,
        batches_by_length(np.array(list(map(model.frontend.seconds, inputs))), limit),
    )
