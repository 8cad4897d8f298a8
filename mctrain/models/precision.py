"""How an encoder runs on a device: its precision, and whether cuDNN takes part."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def without_cudnn(applies: bool = True) -> Iterator[None]:
    """Use torch's own convolutions and attention, in a forward or a backward pass.

    cuDNN plans for over a second for each new shape, and batches of speech have hundreds of shapes.
    """
    if not applies:
        yield
        return
    convolves, attends = torch.backends.cudnn.enabled, torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = convolves
        torch.backends.cuda.enable_cudnn_sdp(attends)
