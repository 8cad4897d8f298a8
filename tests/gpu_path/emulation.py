"""CUDA graphs on a CPU, with their traps: fixed addresses, numbers baked in, and no reading."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from mctrain.training.fast_path import graphed_encoder, start
from mctrain.training.fast_path.cuda_graphs import GraphRecorder


class Tape(TorchDispatchMode):
    """Notes each operator with the very tensors that it had, and can run them all again."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            call = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, result))
            self.calls.append((operator, *call))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        with torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, places in self.calls:
                results = tree_leaves(operator(*args, **kwargs))
                for place, result in zip(tree_leaves(places), results, strict=True):
                    if torch.is_tensor(place) and place.data_ptr() != result.data_ptr():
                        place.data.copy_(result)


def emulate_graphs(monkeypatch, compiles=False):
    """Put the fast path on the CPU. Returns the list that its tapes are added to."""
    tapes = []

    class Recorder(GraphRecorder):
        def __init__(self, device):
            pass

        supports = staticmethod(lambda device: True)

        def warm_up(self, work):
            work()

        def capture(self, work):
            with Tape() as tape:
                result = work()
            tapes.append(tape)
            return tape.replay, result

    for user in (graphed_encoder, start):
        monkeypatch.setattr(user, "GraphRecorder", Recorder)
    if not compiles:
        monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    return tapes
