"""Fails by name when Lightning or torch drops a private name that training uses."""

import inspect
from operator import attrgetter

import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import dataloader

from mctrain.training.lightning_internals import set_progress

EPOCHS = [
    f"epoch_progress.{tracker}.{count}"
    for tracker in ("current", "total")
    for count in ("ready", "started", "processed", "completed")
]
STEPS = [
    "epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed",
    "epoch_loop._batches_that_stepped",
    "epoch_loop.batch_progress.total.ready",
    "epoch_loop._broadcast_sigterm_tensor",
]


def test_lightning_has_the_names_that_are_assigned_to():
    """Assigning to a name that is gone would raise nothing."""
    trainer = pl.Trainer(accelerator="cpu", barebones=True)
    for name in (*EPOCHS, *STEPS):
        attrgetter(name)(trainer.fit_loop)
    assert callable(trainer._signal_connector.register_signal_handlers)
    epoch_loop = trainer.fit_loop.epoch_loop
    assert "self._broadcast_sigterm_tensor()" in inspect.getsource(type(epoch_loop))
    set_progress(trainer, epoch=2, steps=7, batches=14)
    assert (trainer.current_epoch, trainer.global_step, epoch_loop.total_batch_idx) == (2, 7, 13)


@pytest.mark.parametrize("found_inf", [0.0, 1.0])
def test_a_fused_optimiser_skips_a_step_by_its_flag(found_inf):
    weight = torch.ones(1, requires_grad=True)
    optimizer, weight.grad = torch.optim.AdamW([weight], fused=True), torch.ones(1)
    assert optimizer._step_supports_amp_scaling
    optimizer.found_inf = torch.tensor(found_inf)
    optimizer.step()
    assert bool(weight == 1) == bool(found_inf)


def test_a_loaders_workers_can_be_ended():
    assert callable(dataloader._MultiProcessingDataLoaderIter._shutdown_workers)
