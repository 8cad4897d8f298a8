"""Copy small tensors from the host to a device, together and without waiting for it."""

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 16  # bytes. Triton compiles a kernel again for a pointer that is aligned to fewer.


def upload(device: torch.device, *values: Tensor | np.ndarray) -> list[Tensor]:
    """Return `values` on `device`. Those on the host travel in one copy, from pinned memory."""
    tensors = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in values]
    sizes = [-(-x.nbytes // _ALIGNMENT) * _ALIGNMENT if x.is_cpu else 0 for x in tensors]
    if device.type == "cpu" or not any(sizes):
        return [x.to(device, non_blocking=x.is_cpu) for x in tensors]
    is_pinned = device.type == "cuda"
    staged = torch.empty(sum(sizes), dtype=torch.uint8, device="cpu", pin_memory=is_pinned)
    for x, part in zip(tensors, staged.split(sizes), strict=True):
        if x.is_cpu:
            _shaped_as(part, x).copy_(x)
    parts = zip(tensors, staged.to(device, non_blocking=True).split(sizes), strict=True)
    return [_shaped_as(part, x) if x.is_cpu else x.to(device) for x, part in parts]


def _shaped_as(raw: Tensor, model: Tensor) -> Tensor:
    return raw[: model.nbytes].view(model.dtype).view(model.shape)
