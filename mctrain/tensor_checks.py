"""Checks on tensor arguments. Each ValueError starts with the argument's name."""

import torch
from torch import Tensor

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def check_width(name: str, width: int) -> None:
    if not isinstance(width, int) or width < 2:
        raise ValueError(f"{name} must be a whole number of at least 2; got {width!r}")


def check_scales(lm_scale: float, am_scale: float) -> None:
    if not 0 <= lm_scale <= 1:
        raise ValueError(f"lm_scale must lie between 0 and 1; got {lm_scale}")
    if not (am_scale >= 0 and lm_scale + am_scale <= 1):
        raise ValueError(f"am_scale must lie between 0 and 1 - lm_scale; got {am_scale}")


def check_floats(name: str, value: Tensor, axes: str, *sizes: int | None) -> None:
    """Require a floating-point tensor whose `axes` have `sizes`, of which None allows any."""
    _check_shape(name, value, axes, sizes)
    if value.dtype not in _FLOATS:
        raise ValueError(f"{name} must be fp16, bf16, fp32 or fp64; got {value.dtype}")
    if 0 in value.shape[1:]:
        raise ValueError(f"{name} ({axes}) has an empty axis; got {tuple(value.shape)}")


def check_integers(name: str, value: Tensor, axes: str, *sizes: int | None) -> None:
    """Require an integer tensor whose `axes` have `sizes`, of which None allows any."""
    _check_shape(name, value, axes, sizes)
    if value.dtype not in _INTEGERS:
        raise ValueError(f"{name} must hold integers; got {value.dtype}")


def check_device(device: torch.device, **tensors: Tensor | None) -> None:
    for name, value in tensors.items():
        if value is not None and value.device != device:
            raise ValueError(f"{name} must be on {device} with the rest; got {value.device}")


def checked_lengths(name: str, lengths: Tensor, size: int, low: int, high: int) -> Tensor:
    """Return `size` lengths between `low` and `high` as an int64 CPU tensor."""
    check_integers(name, lengths, "B", size)
    lengths = lengths.to("cpu", torch.int64).contiguous()
    faults = ((lengths.numpy() < low) | (lengths.numpy() > high)).nonzero()[0]
    if len(faults):
        b = int(faults[0])
        raise ValueError(f"{name}[{b}] must lie between {low} and {high}; got {int(lengths[b])}")
    return lengths


def refuse_on_host(name: str, wrong: Tensor, values: Tensor, rule: str) -> None:
    """Raise at the first `wrong` (B,?) of `values`, unless a look at it would stall a device."""
    if wrong.is_cpu and wrong.any():
        b, i = wrong.nonzero()[0].tolist()
        raise ValueError(f"{name}[{b}, {i}] must {rule}; got {values[b, i].tolist()}")


def _check_shape(name: str, value: Tensor, axes: str, sizes: tuple[int | None, ...]) -> None:
    if not isinstance(value, Tensor):
        raise ValueError(f"{name} must be a tensor of shape ({axes}); got {type(value).__name__}")
    if value.ndim != len(sizes) or any(
        size not in (None, actual) for size, actual in zip(sizes, value.shape, strict=True)
    ):
        wanted = ", ".join(
            axis if size is None else f"{axis}={size}"
            for axis, size in zip(axes.split(","), sizes, strict=True)
        )
        raise ValueError(f"{name} must have shape ({wanted}); got {tuple(value.shape)}")
