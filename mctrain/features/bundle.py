"""Many arrays in one buffer, which leaves a worker, is pinned and reaches a device as one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

# A field of a group: a numpy array, `Padded` or None when it is packed, and then a tensor or None.
Values = Any
_ALIGNMENT = 64  # bytes


@dataclass(frozen=True)
class Padded:
    """Rows that are padded with zeros to `length`, from `start`, as they enter the buffer."""

    rows: Sequence[np.ndarray]
    length: int
    start: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), self.length, *self.rows[0].shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{row.dtype for row in self.rows})


@dataclass(frozen=True)
class _Slot:
    place: slice
    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class Bundle:
    buffer: Tensor  # of bytes
    groups: tuple[Any, ...]  # dataclasses, with a `_Slot` for each array

    @classmethod
    def of(cls, groups: Sequence[Any]) -> Self:
        """Pack the arrays of `groups`, which are dataclasses of `Values`."""
        fields = [{k: v for k, v in vars(g).items() if v is not None} for g in groups]
        buffer = np.zeros(sum(_padded_bytes(v) for f in fields for v in f.values()), np.uint8)
        start, packed = 0, []
        for group, arrays in zip(groups, fields, strict=True):
            slots = {}
            for name, values in arrays.items():
                place = slice(start, start + _bytes(values))
                view = buffer[place].view(values.dtype).reshape(values.shape)
                _fill(view, values)
                slots[name] = _Slot(place, view.shape, torch.from_numpy(view).dtype)
                start += _padded_bytes(values)
            packed.append(replace(group, **slots))
        return cls(torch.from_numpy(buffer), tuple(packed))

    def unpack(self, device: torch.device) -> list[Any]:
        """The groups, with tensors on `device`. It takes one copy, for which nothing waits."""
        buffer = self.buffer.to(device, non_blocking=True)

        def tensors(group: Any) -> dict[str, Tensor]:
            slots = {name: slot for name, slot in vars(group).items() if slot}
            return {name: buffer[s.place].view(s.dtype).view(s.shape) for name, s in slots.items()}

        return [replace(group, **tensors(group)) for group in self.groups]


def _fill(view: np.ndarray, values: np.ndarray | Padded) -> None:
    if isinstance(values, Padded):
        for place, row in zip(view, values.rows, strict=True):
            place[values.start : values.start + len(row)] = row
    else:
        view[...] = values


def _bytes(values: np.ndarray | Padded) -> int:
    return math.prod(values.shape) * values.dtype.itemsize


def _padded_bytes(values: np.ndarray | Padded) -> int:
    return -(-_bytes(values) // _ALIGNMENT) * _ALIGNMENT
