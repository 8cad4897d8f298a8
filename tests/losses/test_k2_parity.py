"""Our values against real k2's: those kept in k2_values.npz, or fresh ones from `make test-k2`."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from mctrain import losses
from tests.losses.k2_cases import BAND, BATCH, STEP_DEFAULTS, STEPS, VARIANTS, Case, with_gradients

VALUES = os.environ.get("K2_VALUES", Path(__file__).with_name("k2_values.npz"))


def assert_as_k2(key, values):
    with np.load(VALUES) as stored:
        expected = torch.tensor(stored[key]).split([x.numel() for x in values])
    for ours, theirs in zip(values, expected, strict=True):
        # k2 works out the delay penalty in float32.
        torch.testing.assert_close(ours.double().flatten(), theirs, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("variant", VARIANTS)
def test_losses_gradients_occupancies_and_ranges_equal_k2s(variant):
    case, options = Case(BATCH), {"variant": variant, "delay_penalty": 0.05}
    labels, sides = case.transcripts, (case.am, case.lm)
    simple, _ = losses.simple_rnnt_loss(*sides, *labels, **options)
    smoothed, occupancy = losses.simple_rnnt_loss(*sides, *labels, lm_scale=0.25, **options)
    ranges = losses.prune_ranges(occupancy, *labels[1:], width=BAND)
    pruned = losses.pruned_rnnt_loss(case.band_logits, ranges, *labels, **options)
    values = [
        *with_gradients(losses.rnnt_loss(case.logits, *labels, **options), case.logits),
        *with_gradients(simple, *sides),
        *with_gradients(smoothed, *sides),
        *with_gradients(pruned, case.band_logits),
    ]
    assert_as_k2(
        f"functions.{variant}", [*values, occupancy.blank, occupancy.symbol[..., :-1], ranges]
    )


@pytest.mark.parametrize("name", STEPS)
def test_native_step_equals_the_k2_backends(name):
    shapes, options = STEPS[name]
    case, config = Case(shapes), losses.PrunedLossConfig(**{**STEP_DEFAULTS, **options})
    step = losses.pruned_loss_step(*case.outputs, *case.transcripts, **case.layers, config=config)
    assert_as_k2(f"step.{name}", case.step_values(step.simple, step.pruned, step.ranges))
