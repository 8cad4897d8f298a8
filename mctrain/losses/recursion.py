"""The transducer recursion with its variants, from arc scores to losses and occupancies."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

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

    def score_gradients(self) -> tuple[Tensor, Tensor]:
        """Return the log-likelihood's gradients by the blank and the symbol scores."""
        if self.variant == "constrained":
            return self.blank + pad(self.symbol[..., :-1], (1, 0)), self.symbol
        return self.blank, self.symbol


@dataclass(frozen=True)
class Recursion:
    """The rules by which a path crosses the lattice.

    `regular`: a blank moves to the next frame, and a symbol stays on its frame.
    `modified`: a symbol moves to the next frame too, so U <= T.
    `constrained`: as `modified`, but a symbol also pays for the blank that follows it.
    A symbol on frame t gains `delay_penalty * ((T - 1) / 2 - t)`.
    """

    variant: str
    delay_penalty: float

    def __post_init__(self) -> None:
        check_choice("variant", self.variant, VARIANTS)
        if not 0 <= self.delay_penalty < math.inf:
            raise ValueError(
                f"delay_penalty must be 0 or more, and finite; got {self.delay_penalty}"
            )

    def run(
        self, band: Band, blank: Tensor, symbol: Tensor, best_only: bool = False
    ) -> tuple[Tensor, Occupancy]:
        """Return the losses (B) and occupancies, from the log-probabilities (B,T,R) of the arcs.

        With `best_only` they are those of the best path alone.
        """
        if self.variant == "constrained":
            symbol = symbol + pad(blank[..., 1:], (0, 1), value=-torch.inf)
        if self.delay_penalty:
            middle = (band.frame_lengths[:, None] - 1).to(symbol.dtype) / 2
            earliness = middle - band.count(symbol.shape[1])
            symbol = symbol + self.delay_penalty * earliness[..., None]
        lengths = band.frame_lengths, band.target_lengths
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
