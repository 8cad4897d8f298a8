"""Count what a piece of code would ask of a GPU, by running its CUDA path on meta tensors.

    with counting() as counts:
        loss(meta_tensors).backward()
    assert len(counts.launches) <= 60 and not counts.waits

A launch is a Triton kernel, an upload, or a torch operator that computes on the device. (A few
operators take two kernels on a real card.) A wait is a copy from the host that blocks, or an
operator that needs the device's values. Reading a meta tensor's value raises, which also fails.
"""

import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mctrain import kernels
from mctrain.kernels import gpu

_FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}
_FREE |= {"scalar_tensor", "resize_"}
_READS_VALUES = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount"}
_READS_VALUES |= {"_unique2", "unique_consecutive", "_ctc_loss"}


class Counts(TorchDispatchMode):
    """The names of the launches and the waits so far, and the peak of the memory allocated."""

    def __init__(self):
        super().__init__()
        self.launches, self.waits, self.peak_bytes = [], [], 0
        self._sizes = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        inputs = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        if name in _READS_VALUES and any(x.is_meta for x in inputs):
            self.waits.append(name)
        result = operator(*args, **kwargs)
        outputs = [x for x in tree_leaves(result) if torch.is_tensor(x)]
        if operator.is_view or not any(x.is_meta for x in inputs + outputs):
            return result
        is_copy = name in ("_to_copy", "copy_")
        if any(x.is_cpu and (x.ndim or is_copy) for x in inputs):
            non_blocking = kwargs.get("non_blocking") or (name == "copy_" and args[2:] == (True,))
            if not non_blocking:
                self.waits.append(name)
        if name not in _FREE and torch.Tag.inplace_view not in operator.tags:
            self.launches.append(name)
        self._note_memory(inputs, outputs)
        return result

    def _note_memory(self, inputs, outputs):
        known = {id(x.untyped_storage()) for x in inputs} | self._sizes.keys()
        for storage in (x.untyped_storage() for x in outputs if x.is_meta):
            if id(storage) not in known:
                self._sizes[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._sizes.pop, id(storage), None)
        self.peak_bytes = max(self.peak_bytes, sum(self._sizes.values()))


@contextmanager
def counting(on_kernel=None, autocast=None):
    """Treat the meta device as a GPU, and yield its `Counts`.

    Triton kernels do not run: `on_kernel(kernel, *arguments, **options)` is called instead.
    Autocast does not know the meta device. Only code that asks for its dtype is told `autocast`.
    """
    counts, kernels_for = Counts(), kernels.kernels_for

    def run(kernel, *arguments, **options):
        counts.launches.append(kernel.__name__)
        if any(torch.is_tensor(x) and not x.is_meta for x in arguments):
            raise ValueError(f"{kernel.__name__} was given a tensor on the host")
        if on_kernel:
            on_kernel(kernel, *arguments, **options)

    with ExitStack() as stack:
        for owner, name, replacement in [
            (kernels, "kernels_for", lambda d: gpu if d.type == "meta" else kernels_for(d)),
            (triton.JITFunction, "run", run),
            (torch, "autocast", lambda *_, **__: nullcontext()),
            (torch, "is_autocast_enabled", lambda *_: autocast is not None),
            (torch, "get_autocast_dtype", lambda *_: autocast),
        ]:
            stack.enter_context(patch.object(owner, name, replacement))
        yield stack.enter_context(counts)
