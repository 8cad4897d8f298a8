"""The signals at which a run saves and stops."""

import os
import signal
import threading
from types import FrameType
from typing import Any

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
    """Notes the first stop signal in `received`. A second Ctrl-C quits at once."""

    def __init__(self) -> None:
        self.received = 0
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
        if number == signal.SIGINT and self.received == number:
            raise KeyboardInterrupt
        if number == signal.SIGINT:
            os.write(2, b"\nSaving at the end of the step. Press Ctrl-C again to quit at once\n")
        self.received = number if number == signal.SIGINT else self.received or number


def ignore_stop_signals(worker: int) -> None:
    """A signal to the whole process group must leave a loader's workers to finish the step."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
