"""Compile numba functions that take tensors and use as many threads as torch does."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
import torch
from numba.core import event

# Sums may be reordered, so that they vectorise; infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
}
_POOL_SIZE: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]

serial = numba.njit(**_OPTIONS)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a `prange` loop. It sees each tensor as an array; outputs must be contiguous."""
    compiled = numba.njit(parallel=True, nogil=True, **_OPTIONS)(function)

    @wraps(function)
    def launch(*arguments: object) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, _POOL_SIZE))
        # The two share one OpenMP pool, which numba resizes when it starts.
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        compiled(*map(_as_array, arguments))

    return launch


class _Notice(event.Listener):
    """Logs the first compilation, which is a long silence. A cached kernel has none."""

    is_given = False

    def on_start(self, started: event.Event) -> None:
        if not self.is_given and started.data["dispatcher"].__module__.startswith("mctrain"):
            self.is_given = True
            logging.getLogger(__name__).info("Compiling kernels. They are kept for the next time")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())


def _as_array(value: object) -> object:
    return value.detach().contiguous().numpy() if isinstance(value, torch.Tensor) else value
