"""What every Triton kernel here shares: its launch, its tile and its working precision."""

# mypy: allow-untyped-defs

from collections.abc import Callable
from inspect import signature

import torch
import triton
import triton.language as tl


def kernel(*aligned: str) -> Callable[[Callable[..., None]], triton.KernelInterface]:
    """`triton.jit` for a kernel that no size and no slice of a tensor makes Triton compile again.

    Only the arguments named in `aligned` are looked at for multiples of 16, which allow wide loads.
    """

    def decorate(function: Callable[..., None]) -> triton.KernelInterface:
        arguments = signature(function).parameters.values()
        varying = [x.name for x in arguments if x.annotation is not tl.constexpr]
        return triton.jit(function, do_not_specialize=[x for x in varying if x not in aligned])

    return decorate


def launch(
    kernel: triton.KernelInterface, grid: tuple[int, ...], *arguments: object, **constants: int
) -> None:
    """Run `kernel` on the device of its first argument. Outputs must be contiguous already."""
    dense = [x.contiguous() if isinstance(x, torch.Tensor) else x for x in arguments]
    with torch.cuda.device_of(dense[0]):
        kernel[grid](*dense, **constants)


def row_tile(columns: int) -> dict[str, int]:
    """Return a tile of 2,048 elements that spans whole rows where it can."""
    width = min(max(triton.next_power_of_2(columns), 32), 1024)
    return {"ROWS": 2048 // width, "COLUMNS": width}


def lanes(positions: int) -> dict[str, int]:
    """Return a lane for each text position. Usual transcripts all get one size, compiled once."""
    count = max(triton.next_power_of_2(positions), 256)
    return {"LANES": count, "num_warps": min(count // 32, 16)}


@triton.jit
def from_lane(values, lane, other, LANES: tl.constexpr):
    """Return `values[lane]`, or `other` where there is no such lane."""
    exists = (lane >= 0) & (lane < LANES)
    return tl.where(exists, tl.gather(values, tl.where(exists, lane, 0), 0), other)


@triton.jit
def tile_indices(axis: tl.constexpr, SIZE: tl.constexpr):
    """Return this program's indices along a grid axis, in 64 bits: offsets may pass 2**31."""
    return tl.program_id(axis).to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def load_wide(pointers, mask, other):
    """Load float64 as it is, and anything narrower as float32."""
    values = tl.load(pointers, mask, other)
    if values.dtype != tl.float64:
        values = values.to(tl.float32)
    return values
