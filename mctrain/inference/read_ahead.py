"""Reads audio in parallel threads, ahead of a device that would otherwise wait for it."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 8  # more would mostly wait for Python's lock
_ITEMS_AHEAD = 128  # each may hold a file open


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def read_ahead(
    read: Callable[[Item], Result], items: Iterable[Item], device: torch.device
) -> Iterator[Result]:
    """As `map`, in order. On a CPU the model needs the cores, so there it is `map`."""
    if device.type == "cpu":
        yield from map(read, items)
        return
    pending: deque[Future[Result]] = deque()
    with thread_pool(min(available_cores(), _MAX_THREADS), torch_threads=1) as pool:
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) > _ITEMS_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def thread_pool(workers: int, torch_threads: int) -> Iterator[ThreadPoolExecutor]:
    """A pool in each of whose threads torch uses `torch_threads` cores."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers, "", torch.set_num_threads, (torch_threads,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # which threads that start later would inherit
