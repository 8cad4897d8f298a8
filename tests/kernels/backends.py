"""Fixtures that run a test once on each set of kernels."""

import os
from importlib import import_module

import pytest
import torch

from mctrain import kernels

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
COMPILED = ["numba", pytest.param("triton", marks=[pytest.mark.gpu, needs_cuda])]
# Triton chooses its interpreter when imported, so test_triton.py runs these in a new process.
INTERPRETED = ["interpreted"] if os.environ.get("TRITON_INTERPRET") == "1" else []
MODULES = {"numba": "cpu", "reference": "reference", "interpreted": "gpu"}


def _activate(name, monkeypatch):
    torch.manual_seed(0)
    if name == "triton":
        return torch.device("cuda")
    module = import_module(f"mctrain.kernels.{MODULES[name]}")
    monkeypatch.setattr(kernels, "kernels_for", lambda device: module)
    return torch.device("cpu")


@pytest.fixture(params=[*COMPILED, *INTERPRETED, "reference"])
def device(request, monkeypatch):
    return _activate(request.param, monkeypatch)


@pytest.fixture(params=[*COMPILED, *INTERPRETED])
def kernel_device(request, monkeypatch):
    """As `device`, without the reference."""
    return _activate(request.param, monkeypatch)


@pytest.fixture(params=COMPILED)
def fast_device(request, monkeypatch):
    """As `device`, for tests too large for the interpreter and the reference."""
    return _activate(request.param, monkeypatch)
