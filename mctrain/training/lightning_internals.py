"""The private parts of Lightning that training needs, each in one function."""

import pytorch_lightning as pl


def set_progress(trainer: pl.Trainer, epoch: int, steps: int, batches: int) -> None:
    """Restore the counts of a resumed run.

    Lightning's own record of its loops replays or passes over a step, depending on the hook in
    which it was saved. The DataModule knows just where the data stands, so these three are enough.
    """
    fit_loop, epoch_loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
    for tracker in (fit_loop.epoch_progress.current, fit_loop.epoch_progress.total):
        tracker.ready = tracker.started = tracker.processed = tracker.completed = epoch  # type: ignore[attr-defined]
    epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed = steps
    epoch_loop._batches_that_stepped = steps
    epoch_loop.batch_progress.total.ready = batches


def stop_polling_for_sigterm(trainer: pl.Trainer) -> None:
    """With several ranks, Lightning would wait for the device and for rank 0 before each batch."""
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]


def leave_out_lightnings_handler(trainer: pl.Trainer) -> None:
    """At SIGTERM it saves nothing, and starts a broadcast that the other ranks do not expect."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
