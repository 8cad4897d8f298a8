"""The inner loops of the losses, written once for each kind of device.

`reference` (plain PyTorch), `cpu` (numba) and `gpu` (Triton) export the same names. The docstrings
in `reference` are the contract of all three. Kernels trust their arguments: `mctrain.losses`
checks them. Lengths, labels and indices are int64 tensors on the device of the scores.

Axes: B utterances, T frames, U tokens, V vocabulary (blank is 0), R band width, J joiner width,
N cells. A cell is a frame t paired with a text position u, the number of tokens emitted so far.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch


@cache
def kernels_for(device: torch.device) -> ModuleType:
    """Return the fastest set of kernels that runs on `device`."""
    if device.type == "cpu":
        return import_module("mctrain.kernels.cpu")
    if device.type == "cuda" and find_spec("triton"):
        return import_module("mctrain.kernels.gpu")
    return import_module("mctrain.kernels.reference")
