"""The precision in which scores, normalisers and gradients are accumulated."""

import torch


def score_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return float64 for float64 inputs, and float32 for all narrower ones."""
    return torch.promote_types(dtype, torch.float32)
