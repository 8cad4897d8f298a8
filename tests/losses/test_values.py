"""Every loss and its gradients, against path enumeration, gradcheck and torchaudio."""

from dataclasses import replace

import pytest
import torch

from mctrain import kernels
from mctrain.losses import fused_pruned_rnnt_loss, pruned_rnnt_loss, rnnt_loss, simple_rnnt_loss
from tests.losses.problems import (
    VARIANTS,
    Problem,
    assert_agree,
    assert_same_loss,
    with_gradients,
)

SHAPES = [(4, 2), (6, 4), (1, 0), (3, 3)]
each_variant = pytest.mark.parametrize("variant", VARIANTS)


@each_variant
def test_full_loss_sums_every_path(device, variant):
    problem, options = Problem.draw(SHAPES, device), {"variant": variant, "delay_penalty": 0.1}
    loss = rnnt_loss(problem.logits(), *problem.transcripts, **options)
    expected = problem.enumerated(problem.logits().log_softmax(3), **options)
    assert_same_loss(loss, expected, problem.leaves)


@each_variant
@pytest.mark.parametrize(("lm_scale", "am_scale"), [(0.0, 0.0), (0.25, 0.1)])
def test_simple_loss_sums_every_path(device, variant, lm_scale, am_scale):
    problem, options = Problem.draw(SHAPES, device), {"variant": variant, "delay_penalty": 0.1}
    loss, _ = simple_rnnt_loss(
        *problem.am_and_lm(), *problem.transcripts, lm_scale=lm_scale, am_scale=am_scale, **options
    )
    expected = problem.enumerated(problem.smoothed_scores(lm_scale, am_scale), **options)
    assert_same_loss(loss, expected, problem.leaves)


@each_variant
@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_pruned_and_fused_losses_sum_the_paths_in_the_band(device, variant, reduction):
    problem, options = Problem.draw(SHAPES, device), {"variant": variant, "delay_penalty": 0.1}
    ranges = problem.ranges(3, variant)
    expected = problem.enumerated(problem.logits().log_softmax(3), ranges, **options)
    expected = with_gradients(expected.sum() if reduction == "sum" else expected, problem.leaves)
    options["reduction"] = reduction
    pruned = pruned_rnnt_loss(problem.logits(ranges), ranges, *problem.transcripts, **options)
    assert_agree(with_gradients(pruned, problem.leaves), expected)
    assert_agree(with_gradients(problem.fused(ranges, **options), problem.leaves), expected)


@each_variant
@pytest.mark.parametrize("seed", range(3))
def test_any_band_gives_its_own_paths_or_an_infinite_loss_with_no_gradient(device, variant, seed):
    torch.manual_seed(seed)
    problem = Problem.draw([(4, 3), (3, 3), (4, 1), (2, 3), (4, 2), (4, 3)], device)
    # Near the diagonal, but free to go back, to jump, and to pass the end of a transcript.
    starts = (torch.arange(4) // 2 + torch.randint(-1, 2, (6, 4))).clamp(min=0)
    ranges = (starts[..., None] + torch.arange(3)).to(device)
    loss = problem.fused(ranges, variant=variant)
    expected = problem.enumerated(problem.logits().log_softmax(3), ranges, variant)
    passable = expected.isfinite()
    assert passable.any()
    assert (loss[~passable] == torch.inf).all()
    ours, theirs = (
        torch.autograd.grad(x.sum(), problem.leaves, materialize_grads=True)
        for x in (loss, expected[passable])
    )
    assert_agree([loss[passable], *ours], [expected[passable], *theirs])


@each_variant
def test_step_gives_both_losses_however_the_batch_is_divided(device, variant, monkeypatch):
    monkeypatch.setattr(kernels.kernels_for(device), "GROUP_ELEMENTS", 220)
    monkeypatch.setattr(kernels.kernels_for(device), "BLOCK_CELLS", 16)
    problem, options = Problem.draw(SHAPES, device), {"variant": variant, "delay_penalty": 0.1}
    step = problem.step(band=3, lm_scale=0.2, am_scale=0.1, **options)
    simple = problem.enumerated(problem.smoothed_scores(0.2, 0.1), **options)
    pruned = problem.enumerated(problem.logits().log_softmax(3), step.ranges, **options)
    assert step.ranges.shape == (4, 6, 3)
    assert_same_loss(step.simple, simple.sum(), problem.leaves)
    assert_same_loss(step.pruned, pruned.sum(), problem.leaves)


@each_variant
def test_gradients_match_finite_differences(fast_device, variant):
    problem = Problem.draw([(4, 3), (3, 1)], fast_device, hidden=3, vocabulary=4)
    ranges, labels = problem.ranges(2, variant), problem.transcripts
    options = {"variant": variant, "delay_penalty": 0.05}

    def all_losses(*_leaves):  # gradcheck moves the problem's own tensors
        step = problem.step(band=4, am_scale=0.1, **options)
        return (
            rnnt_loss(problem.logits(), *labels, **options),
            simple_rnnt_loss(*problem.am_and_lm(), *labels, lm_scale=0.25, **options)[0],
            pruned_rnnt_loss(problem.logits(ranges), ranges, *labels, **options),
            problem.fused(ranges, **options),
            0.5 * step.simple + step.pruned,
        )

    assert torch.autograd.gradcheck(all_losses, problem.leaves, nondet_tol=1e-12)


def test_full_band_matches_torchaudio(fast_device):
    functional = pytest.importorskip("torchaudio.functional")
    problem = Problem.draw([(50, 17), (31, 20), (9, 1)], fast_device, torch.float32, 300, 67)
    labels = [x.to(fast_device, torch.int32) for x in problem.transcripts]
    expected = functional.rnnt_loss(problem.logits(), *labels, blank=0, reduction="none")
    expected = with_gradients(expected, problem.leaves)
    for loss in rnnt_loss(problem.logits(), *labels), problem.fused(problem.ranges(21)):
        assert_agree(with_gradients(loss, problem.leaves), expected, 1e-4)


def test_occupancies_count_each_frame_and_each_token_once(device):
    problem = Problem.draw(SHAPES, device)
    _, occupancy = simple_rnnt_loss(*problem.am_and_lm(), *problem.transcripts, lm_scale=0.25)
    frames = torch.arange(6) < problem.frame_lengths[:, None]
    tokens = torch.arange(5) < problem.target_lengths[:, None]
    assert_agree([occupancy.blank.sum(2), occupancy.symbol.sum(1)], [frames, tokens])


def test_joiner_needs_no_bias(device):
    problem = Problem.draw(SHAPES, device)
    problem.layers.joiner.bias = problem.layers.simple_encoder.bias = None
    step = problem.step()
    expected = problem.enumerated(problem.logits().log_softmax(3)).sum()
    expected += problem.enumerated(problem.smoothed_scores(0.25, 0)).sum()
    assert_same_loss(step.simple + step.pruned, expected, problem.leaves)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_step_gives_the_same_losses_without_autograd(device, mode):
    problem = Problem.draw(SHAPES, device)
    expected = problem.step(band=3)
    with mode():
        step = problem.step(band=3)
    assert not step.simple.requires_grad
    assert_agree(*([x.simple, x.pruned, x.ranges] for x in (step, expected)))


def test_a_frozen_encoder_leaves_the_other_gradients_as_they_were(device):
    problem = Problem.draw(SHAPES, device)
    frozen = replace(problem, encoder_out=problem.encoder_out.detach())
    ours, expected = (step.simple + step.pruned for step in (frozen.step(), problem.step()))
    assert_same_loss(ours, expected, problem.leaves[1:])


def test_writing_to_an_input_before_the_backward_pass_is_noticed():
    problem = Problem.draw(SHAPES)
    encoder_out, joiner = problem.encoder_out * 1, problem.layers.joiner
    others = problem.predictor_out, joiner.weight, joiner.bias, problem.ranges(3)
    loss = fused_pruned_rnnt_loss(encoder_out, *others, *problem.transcripts)
    encoder_out += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.sum().backward()
