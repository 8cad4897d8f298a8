"""The signals at which a run saves and stops."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies.launchers import _MultiProcessingLauncher
from pytorch_lightning.utilities import rank_zero_only
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

# SLURM sends SIGUSR1 or SIGTERM before a job's time is up, and submitit asks it for SIGUSR2.
_NAMES = ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2")
STOP_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


class Stopped(Exception):
    """A signal came, and the run is saved. `number` is the signal's."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.number).name}"


class StopSignals:
    """Notes a stop signal in `received`. A second Ctrl-C quits at once."""

    def __init__(self) -> None:
        self.received = 0
        self._was_interrupted = False
        self._before: dict[int, Any] = {}

    def install(self) -> None:
        """A signal that is ignored, as SIGHUP is under nohup, stays so."""
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._before[number] = signal.signal(number, self._note)

    def uninstall(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        self._before.clear()

    def _note(self, number: int, frame: FrameType | None) -> None:
        # When a job is preempted, SIGTERM comes too, but submitit requeues only for SIGUSR2.
        if not self.received or signal.Signals(number).name == "SIGUSR2":
            self.received = number
        if number == signal.SIGINT:
            if self._was_interrupted:
                raise KeyboardInterrupt
            self._was_interrupted = True
            self._announce()

    def _announce(self) -> None:
        if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            with suppress(OSError):  # the same Ctrl-C ends a `tee` that reads our output
                os.write(2, b"\nSaving and stopping. Press Ctrl-C again to quit at once\n")


class _Relay(StopSignals):
    """In a process that only waits for the ranks that it spawns."""

    def __init__(self, launcher: Any) -> None:
        super().__init__()
        self._launcher = launcher

    def _note(self, number: int, frame: FrameType | None) -> None:
        super()._note(number, frame)
        for rank in multiprocessing.active_children():
            rank.terminate()  # SIGTERM, since a Ctrl-C that reached them too would count twice
        if not self._launcher.procs:  # they are still being started
            raise Stopped(number)

    def _announce(self) -> None:
        """The first rank does that."""


def spawns_ranks(trainer: pl.Trainer) -> bool:
    """Whether all ranks will be children of this process, as with `ddp_spawn` and `ddp_fork`."""
    return isinstance(trainer.strategy.launcher, _MultiProcessingLauncher)


@contextmanager
def relayed_signals(trainer: pl.Trainer) -> Iterator[None]:
    """Around `trainer.fit`. With `ddp_spawn`, it passes a stop signal on and waits for the save."""
    if not spawns_ranks(trainer):
        yield
        return
    relay = _Relay(trainer.strategy.launcher)
    relay.install()
    try:
        yield
    except (ProcessExitedException, ProcessRaisedException) as error:
        # A rank ends by `Stopped`, or by the signal itself if there is nothing to save.
        is_stop = getattr(error, "signal_name", None) or Stopped.__name__ in str(error)
        if relay.received and is_stop:
            raise Stopped(relay.received) from None
        raise
    finally:
        relay.uninstall()


def ignore_stop_signals(worker: int) -> None:
    """A signal to the whole process group must leave a loader's workers to finish the step."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":  # if its rank is killed, it would wait for ever to send a batch
        torch.multiprocessing._prctl_pr_set_pdeathsig(signal.SIGKILL)  # type: ignore[attr-defined]
