"""The transducer recursion with its variants, from arc scores to losses and occupancies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mctrain.kernels.upload import upload
from mctrain.losses.band import Band
from mctrain.tensor_checks import check_choice

VARIANTS = ("regular", "modified", "constrained")


@dataclass(frozen=True)
class Occupancy:
    """The posterior probability of the blank and the symbol arc that leave each cell.

    Both are (B,T,U+1) over a full lattice, and (B,T,R) over a band.
    """

    blank: Tensor
    symbol: Tensor
    variant: str = "regular"
    durations: Tensor | None = None  # (B,T,U+1,D): of a TDT's arcs of each duration

    def score_gradients(self) -> tuple[Tensor, Tensor]:
        """Return the log-likelihood's gradients by the blank and the symbol scores."""
        if self.variant == "constrained":
            return self.blank + pad(self.symbol[..., :-1], (1, 0)), self.symbol
        return self.blank, self.symbol

    def duration_gradients(self, log_probs: Tensor) -> Tensor:
        """Return the loss's gradients by the logits of the durations' `log_probs` (B,T,U+1,D)."""
        if self.durations is None:
            return torch.zeros_like(log_probs)
        return log_probs.exp() * self.durations.sum(3, keepdim=True) - self.durations


@dataclass(frozen=True)
class Recursion:
    """The rules by which a path crosses the lattice.

    `regular`: a blank moves to the next frame, and a symbol stays on its frame.
    `modified`: a symbol moves to the next frame too, so U <= T.
    `constrained`: as `modified`, but a symbol also pays for the blank that follows it.
    A symbol on frame t gains `delay_penalty * ((T - 1) / 2 - t)`.

    With `durations` it is a TDT's (Xu et al., 2023): either arc moves on by one of them, but a
    blank never by 0, and a path ends with a blank. `sigma` is taken off each arc's score.
    """

    variant: str
    delay_penalty: float
    durations: tuple[int, ...] = ()
    sigma: float = 0.0

    def __post_init__(self) -> None:
        check_choice("variant", self.variant, VARIANTS)
        for name in ("delay_penalty", "sigma"):
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} must be 0 or more, and finite; got {value}")
        if self.durations:
            _check_durations(self.durations)
            check_choice("variant, with durations,", self.variant, ("regular",))
        elif self.sigma:
            raise ValueError(f"sigma needs durations; got {self.sigma} and none")

    def run(
        self,
        band: Band,
        blank: Tensor,
        symbol: Tensor,
        best_only: bool = False,
        duration: Tensor | None = None,
    ) -> tuple[Tensor, Occupancy]:
        """Return the losses (B) and occupancies, from the log-probabilities (B,T,R) of the arcs.

        With `best_only` they are those of the best path alone. With `durations`, the band has all
        positions, and `duration` (B,T,U+1,D) has their log-probabilities.
        """
        if self.variant == "constrained":
            symbol = symbol + pad(blank[..., 1:], (0, 1), value=-torch.inf)
        if self.delay_penalty:
            middle = (band.frame_lengths[:, None] - 1).to(symbol.dtype) / 2
            earliness = middle - band.count(symbol.shape[1])
            symbol = symbol + self.delay_penalty * earliness[..., None]
        lengths = band.frame_lengths, band.target_lengths
        if self.durations and duration is not None:
            [moves] = upload(band.device, np.array(self.durations, np.int64))
            losses, blank_flow, symbol_flow, flow = band.kernels.duration_forward_backward(
                band.spoil(blank), symbol, duration - self.sigma, moves, *lengths, best_only
            )
            return band.spoil(losses), Occupancy(blank_flow, symbol_flow, self.variant, flow)
        losses, blank_flow, symbol_flow = band.kernels.forward_backward(
            band.spoil(blank),
            symbol,
            band.starts,
            *lengths,
            band.positions,
            self.variant != "regular",
            best_only,
        )
        return band.spoil(losses), Occupancy(blank_flow, symbol_flow, self.variant)


def _check_durations(durations: Sequence[int]) -> None:
    is_whole = all(isinstance(x, int) and x >= 0 for x in durations)
    if not (is_whole and list(durations) == sorted(set(durations)) and durations[-1]):
        raise ValueError(
            f"durations must be rising numbers of frames, not only 0; got {list(durations)}"
        )
