"""The loss step through k2's own functions.

This file imports nothing of mctrain and is valid Python 3.9, so that it can be loaded by path
beside a k2 that was built for an older torch.
"""

from __future__ import annotations

import k2
import torch
from torch import Tensor, nn
from torch.nn.functional import pad


def k2_loss_step(
    encoder_out: Tensor,
    predictor_out: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    *,
    simple_encoder: nn.Linear,
    simple_predictor: nn.Linear,
    joiner: nn.Linear,
    band: int,
    lm_scale: float,
    am_scale: float,
    variant: str,
    delay_penalty: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the simple losses (B), the pruned losses (B), and the ranges (B,T,R)."""
    device, frames, positions = encoder_out.device, encoder_out.shape[1], predictor_out.shape[1]
    frame_lengths, target_lengths = frame_lengths.to(device), target_lengths.to(device)
    # k2 wants 1 <= U <= T of the padded sizes, and computes on the padding.
    tokens = max(targets.shape[1], 1)
    targets = _repad(targets.to(device)[..., None], target_lengths, tokens)[..., 0].long()
    encoder_out = _repad(encoder_out, frame_lengths, max(frames, tokens))
    predictor_out = _repad(predictor_out, target_lengths + 1, tokens + 1)
    boundary = pad(torch.stack([target_lengths, frame_lengths], 1).long(), (2, 0))
    options = {
        "symbols": targets,
        "termination_symbol": 0,
        "boundary": boundary,
        "rnnt_type": variant,
        "delay_penalty": delay_penalty,
        "reduction": "none",
    }

    am, lm = _widen(simple_encoder(encoder_out)), _widen(simple_predictor(predictor_out))
    with torch.autocast(device.type, enabled=False):
        simple, (symbol_flow, blank_flow) = k2.rnnt_loss_smoothed(
            lm, am, lm_only_scale=lm_scale, am_only_scale=am_scale, return_grad=True, **options
        )
    ranges = k2.get_rnnt_prune_ranges(symbol_flow, blank_flow, boundary, band)
    encoder_cells, predictor_cells = k2.do_rnnt_pruning(encoder_out, predictor_out, ranges)
    logits = _widen(joiner(torch.tanh(encoder_cells + predictor_cells)))
    with torch.autocast(device.type, enabled=False):
        pruned = k2.rnnt_loss_pruned(logits, ranges=ranges, **options)
    return simple, pruned, ranges[:, :frames, :positions]


def _repad(rows: Tensor, lengths: Tensor, size: int) -> Tensor:
    """Return `rows` (B,?,J) as (B,size,J), with zeros after each length."""
    padding = torch.arange(size, device=rows.device) >= lengths[:, None]
    return pad(rows, (0, 0, 0, size - rows.shape[1])).masked_fill(padding[..., None], 0)


def _widen(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))
