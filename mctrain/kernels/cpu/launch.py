"""Compile numba functions that take tensors and use as many threads as torch does."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
import torch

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


def _as_array(value: object) -> object:
    return value.detach().contiguous().numpy() if isinstance(value, torch.Tensor) else value
