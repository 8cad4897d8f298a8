"""Pruning bounds: the text positions that each frame keeps."""

import torch
from torch import Tensor

from mctrain import kernels
from mctrain.losses.band import upload
from mctrain.losses.recursion import Occupancy
from mctrain.tensor_checks import check_device, check_floats, check_width, checked_lengths


def prune_ranges(
    occupancy: Occupancy, frame_lengths: Tensor, target_lengths: Tensor, width: int = 5
) -> Tensor:
    """Return (B,T,R): for each frame, the R consecutive text positions that most paths visit.

    R is `width`, but at most U+1, and more if an utterance has too few frames to cross its
    transcript in a band that narrow. So the band holds a whole path whenever the lattice does.
    """
    check_width("width", width)
    if not isinstance(occupancy, Occupancy):
        raise ValueError(f"occupancy must be an Occupancy; got {type(occupancy).__name__}")
    blank, symbol, device = occupancy.blank, occupancy.symbol, occupancy.blank.device
    check_floats("occupancy.blank", blank, "B,T,U+1", None, None, None)
    check_floats("occupancy.symbol", symbol, "B,T,U+1", *blank.shape)
    check_device(device, occupancy=symbol)
    size, frames, positions = blank.shape
    frame_lengths = checked_lengths("frame_lengths", frame_lengths, size, 1, frames)
    target_lengths = checked_lengths("target_lengths", target_lengths, size, 0, positions - 1)

    regular = occupancy.variant == "regular"
    if regular:
        width = max(width, passable_width(frame_lengths, target_lengths))
    width = min(width, positions)
    last_starts = upload((target_lengths + 1 - width).clamp(min=0), device)
    starts = kernels.kernels_for(device).best_windows(blank, symbol, last_starts, width)
    before_last = torch.arange(frames, device=device) < upload(frame_lengths, device)[:, None] - 1
    starts = starts.where(before_last, last_starts[:, None])
    starts = _connect(starts, width - 1 if regular else 1)
    return starts[..., None] + torch.arange(width, device=device)


def passable_width(frame_lengths: Tensor, target_lengths: Tensor) -> int:
    """Return the narrowest band that every utterance can cross: a frame emits up to R-1 tokens."""
    tokens_per_frame = (target_lengths + frame_lengths - 1) // frame_lengths
    return max(tokens_per_frame.tolist(), default=0) + 1


def _connect(starts: Tensor, max_step: int) -> Tensor:
    """Move `starts` (B,T) so that they begin at 0 and rise by 0 to `max_step` a frame."""
    steepest = max_step * torch.arange(starts.shape[1], device=starts.device)
    return steepest - _suffix_min(steepest - _suffix_min(starts)).clamp(min=0)


def _suffix_min(values: Tensor) -> Tensor:
    return values.flip(1).cummin(1).values.flip(1)
