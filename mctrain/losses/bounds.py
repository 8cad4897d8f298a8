"""Pruning bounds: the text positions that each frame keeps."""

import torch
from torch import Tensor

from mctrain import kernels
from mctrain.kernels.compiling import opaque
from mctrain.kernels.upload import upload
from mctrain.losses.recursion import Occupancy
from mctrain.losses.transcripts import passable_width
from mctrain.tensor_checks import check_device, check_floats, check_width, checked_lengths


def prune_ranges(
    occupancy: Occupancy, frame_lengths: Tensor, target_lengths: Tensor, width: int = 5
) -> Tensor:
    """Return (B,T,R): for each frame, the R consecutive text positions that most paths visit.

    `occupancy` is from `simple_rnnt_loss`, and the lengths (B) are those that it was given.
    R is `width`, but at most U+1, and more if an utterance has too few frames to cross its
    transcript in a band that narrow. So the band holds a whole path whenever the lattice does.
    Under `torch.compile` a shape cannot follow the lengths, so such an utterance is a ValueError.
    """
    check_width("width", width)
    if not isinstance(occupancy, Occupancy):
        raise ValueError(f"occupancy must be an Occupancy; got {type(occupancy).__name__}")
    blank, symbol = occupancy.blank, occupancy.symbol
    check_floats("occupancy.blank", blank, "B,T,U+1", None, None, None)
    check_floats("occupancy.symbol", symbol, "B,T,U+1", *blank.shape)
    check_device(blank.device, occupancy=symbol)
    options = occupancy.variant, width, torch.compiler.is_compiling()
    return _prune_ranges(blank, symbol, frame_lengths, target_lengths, *options)[0]


def band_starts(
    occupancy: Occupancy, frame_lengths: Tensor, target_lengths: Tensor, width: int
) -> Tensor:
    """Return (B,T): each frame's first position, from lengths on the device and an R <= U+1."""
    max_step = width - 1 if occupancy.variant == "regular" else 1
    return kernels.kernels_for(occupancy.blank.device).band_starts(
        occupancy.blank, occupancy.symbol, frame_lengths, target_lengths, width, max_step
    )


def too_narrow(name: str, width: int, needed: int) -> ValueError:
    return ValueError(
        f"{name} must be at least {needed} for this batch, as it cannot grow under torch.compile; "
        f"got {width}"
    )


def _outputs(
    blank: Tensor,
    _symbol: Tensor,
    _frames: Tensor,
    _tokens: Tensor,
    _variant: str,
    width: int,
    _: bool,
) -> list[Tensor]:
    size, frames, positions = blank.shape
    return [blank.new_empty(size, frames, torch.sym_min(width, positions), dtype=torch.int64)]


@opaque(_outputs)
def _prune_ranges(
    blank: Tensor,
    symbol: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    variant: str,
    width: int,
    is_fixed: bool,
) -> list[Tensor]:
    size, frames, positions = blank.shape
    frame_counts = checked_lengths("frame_lengths", frame_lengths, size, 1, frames).numpy()
    token_counts = checked_lengths("target_lengths", target_lengths, size, 0, positions - 1).numpy()
    needed = passable_width(frame_counts, token_counts) if variant == "regular" else 0
    if is_fixed and needed > width:
        raise too_narrow("width", width, needed)
    width = min(max(width, needed), positions)
    frame_lengths, target_lengths = upload(blank.device, frame_counts, token_counts)
    starts = band_starts(Occupancy(blank, symbol, variant), frame_lengths, target_lengths, width)
    return [starts[..., None] + torch.arange(width, device=blank.device)]
