"""Decides whether a run takes the fast path, builds it, and checks it against the plain one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from textwrap import shorten

import torch
from torch import Tensor
from torch.optim import Optimizer

from mctrain.data.batch import Batch
from mctrain.data.packing import Packer
from mctrain.errors import UserError
from mctrain.models.conformer import Conformer, subsampled_lengths
from mctrain.models.conformer_layers import SUBSAMPLING
from mctrain.models.encoder import Chunking
from mctrain.models.recognizer import Recognizer
from mctrain.prepare.setup import Setup
from mctrain.terminal import say
from mctrain.training.fast_path.cuda_graphs import GraphRecorder
from mctrain.training.fast_path.graphed_encoder import GraphedEncoder
from mctrain.training.optim import MuonAdamW

_MIN_BATCHES = 200  # that repay the capture
_MIN_COMPILED_WORK = 1e15  # batches times frames times parameters: 900 batches of libri_giga
# Relative errors. Those of bfloat16 are near 0.01, and a wrong mask or a stale buffer gives near 1.
_MAX_OUTPUT_ERROR, _MAX_GRADIENT_ERROR = 0.05, 0.2
_NEGLIGIBLE_GRADIENT = 0.01  # of the whole gradient's norm
_TRIAL_CHUNKING = Chunking(8, 32)


@dataclass(frozen=True)
class FastPath:
    packer: Packer
    encoder: GraphedEncoder
    is_compiled: bool

    def close(self) -> None:
        """Torch compiles a function for only a few shapes, and the next run has others."""
        if self.is_compiled:
            torch.compiler.reset()


def start_fast_path(
    setup: Setup,
    model: Recognizer,
    optimizer: Optimizer,
    first_batch: Callable[[], Batch],
    batches: float,
    dtype: torch.dtype | None,
) -> FastPath | None:
    """The fast path, if it applies, repays its start, and gives what the plain path gives.

    Args:
        setup: The run's.
        model: On its device. No weight, gradient or random state changes.
        optimizer: If it is Muon, its update is captured too.
        first_batch: Loads the batch that the run will begin with.
        batches: About how many the run has left.
        dtype: That of autocast, or None for float32.
    """
    setting, encoder = setup.config.step.fast_path, model.encoder
    if not (GraphRecorder.supports(model.device) and type(encoder) is Conformer):
        if setting is True:
            raise UserError("step.fast_path=true needs a Conformer on a CUDA device. Leave it out.")
        return None
    if not setting or (setting == "auto" and batches < _MIN_BATCHES):
        return None
    lengths = partial(subsampled_lengths, streams=encoder.streams)
    packer = Packer(setup.planner.packed_frames, SUBSAMPLING, lengths)
    work = batches * packer.length / SUBSAMPLING * sum(p.numel() for p in encoder.parameters())
    is_compiled = setting is True or work >= _MIN_COMPILED_WORK
    batch = first_batch()
    try:
        with torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
            graphed = _checked_encoder(model, batch, packer(batch), dtype, is_compiled)
        if isinstance(optimizer, MuonAdamW):
            optimizer.capture(GraphRecorder(model.device).record)
    except Exception as error:  # of the compiler, Triton, CUDA or the check
        cause = shorten(f"{type(error).__name__}: {error}", 300)
        say(f"The fast path is off, and training goes on without it. {cause}")
        return None
    return FastPath(packer, graphed, is_compiled)


def _checked_encoder(
    model: Recognizer, padded: Batch, packed: Batch, dtype: torch.dtype | None, is_compiled: bool
) -> GraphedEncoder:
    """The plain path goes first, so that its memory is free again before the capture."""
    padded, packed = padded.to(model.device), packed.to(model.device)
    chunking = _TRIAL_CHUNKING if model.encoder.streams else None
    was_training = model.encoder.training
    model.encoder.eval()
    try:
        with model.for_varied_shapes():
            with torch.autocast(model.device.type, dtype, bool(dtype)):
                encoded = model(padded.inputs, padded.input_lengths, chunking)[0]
            expected = _outputs_and_gradients(model, padded, encoded)
    finally:
        model.encoder.train(was_training)
    del encoded
    graphed = GraphedEncoder(model, packed, dtype, is_compiled)
    actual = _outputs_and_gradients(model, packed, graphed(packed, chunking, has_dropout=False))
    norms = torch.stack([values.norm() for values in expected])
    errors = torch.stack([(a - b).norm() for a, b in zip(actual, expected, strict=True)])
    allowed = _MAX_GRADIENT_ERROR * norms.clamp(min=_NEGLIGIBLE_GRADIENT * norms[1:].norm())
    allowed[0] = _MAX_OUTPUT_ERROR * norms[0]
    gradients = [
        f"the gradient of {n}" for n, p in model.encoder.named_parameters() if p.requires_grad
    ]
    rows = zip(
        ["the output", *gradients], errors.tolist(), allowed.tolist(), norms.tolist(), strict=True
    )
    for name, error, limit, norm in rows:
        if not error <= limit:
            share = error / max(norm, 1e-30)
            raise ValueError(
                f"on the first batch, {name} differs from the plain one by {share:.0%}"
            )
    return graphed


def _outputs_and_gradients(model: Recognizer, batch: Batch, encoded: Tensor) -> list[Tensor]:
    """The frames that are not padding, and then the weights' gradients for a random loss."""
    lengths = model.encoder.output_lengths(batch.input_lengths).tolist()
    frames = torch.cat([row[:length] for row, length in zip(encoded, lengths, strict=True)])
    weights = [p for p in model.encoder.parameters() if p.requires_grad]
    upstream = 0.1 * torch.randn(frames.shape, generator=torch.Generator().manual_seed(0))
    gradients = torch.autograd.grad(frames, weights, upstream.to(frames)) if weights else ()
    return [frames.detach(), *gradients]
