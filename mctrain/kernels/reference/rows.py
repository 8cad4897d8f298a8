"""Take some utterances out of a padded batch, and put their gradients back."""

from collections.abc import Sequence

import torch
from torch import Tensor


def gather_rows(source: Tensor, rows: Tensor, lengths: Tensor, out: Tensor) -> None:
    """Fill `out` (b,n,J) with `source[rows]` (b,?,J) up to `lengths` (b), and with 0 after them."""
    shared = min(source.shape[1], out.shape[1])
    present = torch.arange(shared, device=out.device) < lengths[:, None]
    out[:, :shared], out[:, shared:] = source[rows, :shared].where(present[..., None], 0), 0


def scatter_rows(parts: Sequence[Tensor], factors: Tensor, rows: Tensor, out: Tensor) -> None:
    """Set `out[rows]` (b,?,J) to the sum of one or two `parts` (b,n,J) times their `factors`.

    It is cut or padded with 0 to fit. Products are in the factors' dtype, as a loss scale may be
    past the range of fp16.
    """
    shared = min(parts[0].shape[1], out.shape[1])
    total = factors.new_zeros(len(rows), *out.shape[1:])
    for part, factor in zip(parts, factors, strict=True):
        total[:, :shared] += part[:, :shared].to(factor.dtype) * factor
    out[rows] = total.to(out.dtype)
