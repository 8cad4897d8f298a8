"""Fixtures that run a test once on each set of kernels."""

import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from inspect import signature
from unittest.mock import patch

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


@contextmanager
def programs_at_once():
    """Make Triton's interpreter run a grid's programs in threads, rather than one after another."""
    if not INTERPRETED:
        yield
        return
    from triton.runtime import interpreter

    builder, local = interpreter.interpreter_builder, threading.local()
    run = interpreter.GridExecutor.__call__

    def in_threads(executor, *arguments, **options):
        function, programs = executor.fn, []

        def program(index, named):
            local.index = index
            function(**named)

        def collect(**named):
            programs.append((local.index, named))
            if len(programs) == math.prod(executor.grid):
                with ThreadPoolExecutor(len(programs)) as pool:
                    list(pool.map(program, *zip(*programs[::-1], strict=True)))

        # The interpreter reads its kernel's arguments and globals, as well as calling it.
        names = ", ".join(signature(function).parameters)
        source = f"lambda {names}: collect(**locals())"
        executor.fn = eval(source, {**function.__globals__, "collect": collect})
        return run(executor, *arguments, **options)

    index = property(lambda _: local.index, lambda _, value: setattr(local, "index", value))
    with (
        patch.object(type(builder), "grid_idx", index, create=True),
        patch.object(interpreter.GridExecutor, "__call__", in_threads),
    ):
        yield
