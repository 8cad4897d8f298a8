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
