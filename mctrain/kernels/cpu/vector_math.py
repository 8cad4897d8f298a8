"""Elementary functions that LLVM can vectorise, which it cannot do with calls into libm."""

# mypy: allow-untyped-defs

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload

from mctrain.kernels.cpu.launch import serial

# The Taylor series of 2**x, highest power first. On [-1/2, 1/2] it is exact to float32.
_EXP2_SERIES = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in range(7, -1, -1))
# ln x = 2 atanh((x - 1) / (x + 1)). From the root of 1/2 to that of 2, this is exact to float32.
_LOG_SERIES = tuple(np.float32(2 / n) for n in range(9, 0, -2))
_ROOT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)
_LOG2_E = np.float32(math.log2(math.e))
_LOWEST_POWER = np.float32(-63)


def exp(x: Any) -> Any:
    """Return e**x for x <= 0, in the precision of x. For compiled code only.

    In float32 it gives 0 under 2**-63, so that no product of two results is a slow denormal.
    """
    raise NotImplementedError


@overload(exp, jit_options={"fastmath": {"contract"}})
def _exp(x):
    def in_float32(x):
        power = x * _LOG2_E
        whole = np.rint(power if power > _LOWEST_POWER else _LOWEST_POWER)
        series = np.float32(0)
        for coefficient in _EXP2_SERIES:
            series = series * (power - whole) + coefficient
        scale = np.int32((np.int32(whole) + 127) << 23).view(np.float32)
        return np.float32(0) if power < _LOWEST_POWER else series * scale

    return in_float32 if x == types.float32 else lambda x: math.exp(x)


def log(x: Any) -> Any:
    """Return ln x for x = 0 or a normal x, in the precision of x. For compiled code only."""
    raise NotImplementedError


@overload(log, jit_options={"fastmath": {"contract"}, "error_model": "numpy"})
def _log(x):
    def in_float32(x):
        power = np.int32((np.float32(x).view(np.int32) - _ROOT_HALF_BITS) >> 23)
        near_one = np.int32(np.float32(x).view(np.int32) - (power << 23)).view(np.float32)
        ratio = (near_one - np.float32(1)) / (near_one + np.float32(1))
        series = np.float32(0)
        for coefficient in _LOG_SERIES:
            series = series * ratio * ratio + coefficient
        result = series * ratio + np.float32(power) / _LOG2_E
        return result if x > 0 else x - np.float32(np.inf)

    return in_float32 if x == types.float32 else lambda x: np.log(x)


@serial
def tanh(x: Any) -> Any:
    one = np.float32(1)
    decay = exp(np.float32(-2) * abs(x))
    return math.copysign((one - decay) / (one + decay), x)


@intrinsic
def _larger(_context: Any, a: Any, b: Any) -> tuple[Any, Callable[..., Any]]:
    """Return max(a, b), with the promise of no NaN that LLVM needs to vectorise a running one."""

    def generate(_target: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        greater = builder.fcmp_ordered(">", *operands, flags=["nnan", "nsz"])
        return builder.select(greater, *operands, flags=["nnan", "nsz"])

    return a(a, b), generate


@serial
def peak(row: np.ndarray) -> Any:
    """Return the largest value of a row. With a NaN in the row, the result is unspecified."""
    largest = row[0]
    for v in range(len(row)):
        largest = _larger(row[v], largest)  # type: ignore[call-arg]
    return largest


@serial
def logsumexp(row: np.ndarray) -> Any:
    largest = peak(row)
    total = row.dtype.type(0)
    for v in range(len(row)):
        total += exp(row[v] - largest)
    return largest + math.log(total)
