"""What a piece of work asks of a GPU, as torch's profiler sees it."""

from collections.abc import Callable

import torch
from torch.autograd import DeviceType
from torch.profiler import profile, supported_activities


def launches_and_busy_seconds(work: Callable[[], object]) -> tuple[int, float]:
    """Return the number of kernels, copies and fills that `work` runs on a GPU, and their time."""
    if not torch.cuda.is_available():
        return 0, 0.0
    with profile(activities=supported_activities()) as profiler:
        work()
        torch.cuda.synchronize()
    events = [event for event in profiler.events() or () if event.device_type == DeviceType.CUDA]
    return len(events), sum(event.time_range.elapsed_us() for event in events) / 1e6
