"""How a team of programs works through one utterance's tasks, which depend on earlier ones.

A program draws a ticket, waits until all tasks of earlier levels are done, does its task, and
counts it. Tickets are drawn in order, and only by running programs. So the lowest open ticket can
always go on, however few programs the card holds at once. A team of one skips all this.
"""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

_PROGRAMS = 512  # about what a large card runs at once
_LINE = tl.constexpr(16)  # int64 values in a cache line. Each counter has its own.


def form_teams(size: int, parallel: int, device: torch.device) -> tuple[int, Tensor]:
    """Return the programs for each of `size` utterances, and the teams' counters."""
    counters = torch.zeros(size, 2, _LINE.value, dtype=torch.int64, device=device)
    return max(1, min(parallel, _PROGRAMS // max(size, 1))), counters


@triton.jit
def join_team(counters, size):
    """Return this program's utterance, its team's counters, and whether it has company."""
    b = (tl.program_id(0) % size).to(tl.int64)
    return b, counters + b * 2 * _LINE, tl.num_programs(0) > size


@triton.jit
def draw_ticket(counters, shared, previous):
    ticket = previous + 1
    if shared:
        ticket = tl.atomic_add(counters, 1, sem="relaxed")
    return ticket


@triton.jit
def wait_for(counters, shared, count):
    """Return once `count` tasks are done, and every thread can see what they wrote."""
    if shared:
        while tl.atomic_add(counters + _LINE, 0, sem="relaxed") < count:
            pass
        # Acquiring empties the cache of all programs on this core, so the first loop does not.
        while tl.atomic_add(counters + _LINE, 0, sem="acquire") < count:
            pass
        tl.debug_barrier()


@triton.jit
def count_as_done(counters, shared):
    tl.debug_barrier()  # every thread has stored its values
    if shared:
        tl.atomic_add(counters + _LINE, 1, sem="release")
