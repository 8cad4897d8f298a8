"""Records work on a GPU as CUDA graphs, which the host then launches with one call each."""

import gc
from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")
Work = Callable[[], object]
_WARM_UPS = 3


class GraphRecorder:
    """Its graphs share their memory, so they must be replayed in the order of their capture."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    @staticmethod
    def supports(device: torch.device) -> bool:
        return device.type == "cuda"

    def warm_up(self, work: Work) -> None:
        """Run `work`, so that compiling, cuDNN's planning and cuBLAS's set-up precede a capture."""
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UPS):
                work()
        torch.cuda.synchronize(self._device)
        gc.collect()  # an earlier run's graph that was destroyed during a capture would break it
        torch.cuda.empty_cache()  # a graph's memory is apart from the rest

    def capture(self, work: Callable[[], T]) -> tuple[Work, T]:
        """Record `work` without running it. Returns its replay, and the tensors that this fills."""
        graph = torch.cuda.CUDAGraph()
        generator = torch.cuda.default_generators[self._device.index or 0]
        random_state = generator.clone_state()
        try:
            with torch.cuda.stream(self._stream):
                # Other threads, such as the one that pins batches and NCCL's, go on calling CUDA.
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    result = work()
                finally:
                    graph.capture_end()
        except Exception:  # a capture that fails leaves the generator waiting for its end
            generator.graphsafe_set_state(random_state)
            raise
        return graph.replay, result

    def record(self, work: Work) -> Work:
        """Warm up and capture work that has no results."""
        self.warm_up(work)
        return self.capture(work)[0]
