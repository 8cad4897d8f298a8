"""Tries the most demanding batches first, so that running out of memory happens at once."""

import sys

import numpy as np
import pytorch_lightning as pl
import torch

from mctrain.data.batch import Batch
from mctrain.errors import UserError
from mctrain.features import FRAMES_PER_SECOND
from mctrain.mixing.planner import Planner
from mctrain.training.module import MultiCorpusModule
from mctrain.training.objectives import weighted_sum

_STATE_COPIES = 3  # of the weights: the optimiser's two moments, and the running average
_MIN_RUN_STEPS = 10  # a shorter run meets any trouble as soon by itself


class MemoryProbe(pl.Callback):
    """The batches are made up from the plan's shapes. They change no weight, gradient or seed."""

    def on_train_start(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        if 0 <= trainer.max_steps - trainer.global_step < _MIN_RUN_STEPS:
            return
        planner = module.data.prepared.planner
        for corpora, frames, tokens in demanding_batches(planner, trainer.world_size):
            try:
                _try_batch(trainer, module, _made_up(module, corpora, frames, tokens))
            except (MemoryError, RuntimeError) as error:
                # On a CPU, torch's allocator raises a plain RuntimeError.
                is_lack = isinstance(error, MemoryError | torch.OutOfMemoryError)
                if not (is_lack or "DefaultCPUAllocator" in str(error)):
                    raise
                raise UserError(
                    f"a batch of {len(corpora)} cuts of {frames / FRAMES_PER_SECOND:.1f} s and "
                    f"{tokens} tokens does not fit in memory. Lower batch.max_seconds or "
                    "batch.max_cut_seconds, or set step.activation_checkpointing=true or "
                    "batch.max_lattice."
                ) from error


def _try_batch(trainer: pl.Trainer, module: MultiCorpusModule, batch: Batch) -> None:
    """As it will be once all warm-ups are over."""
    weights = [p for p in module.model.parameters() if p.requires_grad]
    copies = 0 if trainer.global_step else _STATE_COPIES  # a resumed run already has them
    reserved = [torch.zeros_like(p) for p in weights * copies]
    batch = (module.data.packer(batch) if module.data.packer else batch).to(module.device)
    with torch.random.fork_rng([module.device] if module.on_gpu else []):
        with trainer.precision_plugin.forward_context():
            losses = module.losses(batch, module.encode(batch), sys.maxsize)
            loss = weighted_sum(term for head in losses for term in head.terms)
        if loss is not None and loss.requires_grad:
            with module.model.for_varied_shapes():
                torch.autograd.grad(loss, weights, allow_unused=True)  # which leaves DDP out
    del reserved


def demanding_batches(planner: Planner, ranks: int) -> list[tuple[list[str], int, int]]:
    """Those of the first epoch with the most audio, attention and lattice.

    Each is its rows' corpora, and its padded frames and tokens.
    """
    plan = planner.plan(0, ranks)
    sizes, members = plan.batches.sizes.astype(float), plan.batches.members
    used = np.flatnonzero(sizes)
    frames = plan.batches.padded_frames[used].astype(float)
    tokens = np.maximum.reduceat(plan.draws.tokens[members], plan.starts[used])
    audio = sizes[used] * frames
    batches = []
    for n in sorted({int(demand.argmax()) for demand in (audio, audio * frames, audio * tokens)}):
        corpora = plan.draws.corpus[members[plan.starts[used[n]] : plan.starts[used[n] + 1]]]
        batches.append(([planner.pools[c].name for c in corpora], int(frames[n]), int(tokens[n])))
    return batches


def _made_up(module: MultiCorpusModule, corpora: list[str], frames: int, tokens: int) -> Batch:
    frontend, size = module.model.frontend, len(corpora)
    rows = frames * frontend.rows_per_frame
    tokens = min(tokens, int(module.model.encoder.output_lengths(torch.tensor(rows))))
    return Batch(
        torch.zeros(size, rows, *frontend.row_shape),
        torch.full((size,), rows),
        torch.zeros(size, frames),
        (1 + torch.arange(tokens) % 2).expand(size, -1),
        torch.full((size,), tokens),
        origins=tuple(corpora),
        ids=("",) * size,
        texts=("",) * size,
        seconds=(frames / FRAMES_PER_SECOND,) * size,
        position=None,
    )
