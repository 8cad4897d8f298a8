"""Narrow dtypes, extreme scores, odd layouts and dirty padding."""

from dataclasses import replace

import pytest
import torch

from mctrain import kernels
from mctrain.kernels import cpu, reference
from mctrain.losses import pruned_rnnt_loss, rnnt_loss, simple_rnnt_loss
from tests.losses.problems import (
    VARIANTS,
    Problem,
    assert_agree,
    assert_same_loss,
    leaf,
    with_gradients,
)

SHAPES = [(5, 2), (7, 4), (2, 0)]
HALVES = [torch.float16, torch.bfloat16]


def in_float64(monkeypatch, loss_of, *inputs):
    """Return the loss and gradients that the reference kernels give on float64 copies."""
    with monkeypatch.context() as patch:
        patch.setattr(kernels, "kernels_for", lambda device: reference)
        copies = [leaf(x.double()) for x in inputs]
        return with_gradients(loss_of(*copies), copies)


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32], ids=str)
@pytest.mark.parametrize("kind", ["full", "simple"])
def test_long_utterances_with_large_logits_agree_with_float64(
    fast_device, dtype, kind, monkeypatch
):
    labels = Problem.draw([(500, 100)], fast_device, vocabulary=12).transcripts
    shapes = [(1, 500, 101, 12)] if kind == "full" else [(1, 500, 12), (1, 101, 12)]
    inputs = [leaf((60 * torch.rand(shape) - 30).to(fast_device, dtype)) for shape in shapes]

    def loss_of(*scores):
        if kind == "full":
            return rnnt_loss(*scores, *labels)
        return simple_rnnt_loss(*scores, *labels, lm_scale=0.25)[0]

    loss, *grads = with_gradients(loss_of(*inputs), inputs)
    expected_loss, *expected_grads = in_float64(monkeypatch, loss_of, *inputs)
    assert loss.dtype == torch.float32
    assert_agree([loss], [expected_loss], 1e-6)
    assert_agree(grads, expected_grads, max(torch.finfo(dtype).eps, 1e-4))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("autocast", [False, True])
def test_step_in_half_precision_agrees_with_float64(device, dtype, autocast):
    problem = Problem.draw(SHAPES, device, torch.float32 if autocast else dtype, hidden=16)
    exact = problem.to(device, torch.float64)
    with torch.autocast(device.type, dtype, enabled=autocast):
        step = problem.step()
        unreduced = problem.fused(step.ranges)
    expected = exact.step()
    ours = torch.cat([step.simple[None], step.pruned[None], unreduced])
    theirs = torch.cat([expected.simple[None], expected.pruned[None], exact.fused(step.ranges)])
    assert ours.dtype == torch.float32
    assert_agree(
        with_gradients(ours, problem.leaves),
        with_gradients(theirs, exact.leaves),
        4 * torch.finfo(dtype).eps,
    )


def test_autocast_leaves_the_simple_loss_in_float32(device):
    problem = Problem.draw(SHAPES, device, torch.float32)
    am, lm = map(leaf, problem.am_and_lm())
    expected = with_gradients(simple_rnnt_loss(am, lm, *problem.transcripts)[0], [am, lm])
    with torch.autocast(device.type, torch.bfloat16):
        ours = with_gradients(simple_rnnt_loss(am, lm, *problem.transcripts)[0], [am, lm])
    assert_agree(ours, expected, 1e-6)


@pytest.mark.parametrize(
    ("dtype", "height", "tolerance"),
    [(torch.float32, 25, 1e-5), (torch.float32, 100, 1e-4), (torch.float64, 2000, 1e-9)],
    ids=str,
)
def test_simple_loss_is_right_when_am_and_lm_peak_on_different_tokens(
    device, dtype, height, tolerance
):
    problem = Problem.draw(SHAPES, device, dtype)
    am, lm = (x.detach() for x in problem.am_and_lm())
    am[:, 1:, 1] += height
    lm[:, :, 2] += height
    am, lm = leaf(am), leaf(lm)
    loss, _ = simple_rnnt_loss(am, lm, *problem.transcripts)
    expected = problem.enumerated((am.double()[:, :, None] + lm[:, None]).log_softmax(3))
    assert_same_loss(loss, expected, [am, lm], tolerance)


@pytest.mark.parametrize("fitting_steps", [25, 80])
def test_skipping_unvisited_cells_changes_far_less_than_rounding_does(fitting_steps, monkeypatch):
    torch.manual_seed(0)
    problem = Problem.draw([(120, 30), (90, 25)], dtype=torch.float32, hidden=64, vocabulary=20)
    optimizer = torch.optim.Adam(problem.leaves, lr=0.05)
    for _ in range(fitting_steps):
        optimizer.zero_grad()
        step = problem.step()
        (step.simple + step.pruned).backward()
        optimizer.step()

    def gradients(problem, select):
        monkeypatch.setattr(cpu, "significant_cells", select)
        return with_gradients(problem.fused(step.ranges, reduction="sum"), problem.leaves)

    def watched(blank, symbol, places, select=cpu.significant_cells):
        kept = select(blank, symbol, places)
        skipped.append(0 if kept is None else len(places) - len(kept))
        return kept

    skipped, every_cell = [], reference.significant_cells
    ours, unskipped = gradients(problem, watched), gradients(problem, every_cell)
    exact = gradients(problem.to("cpu", torch.float64), every_cell)
    assert sum(skipped) > 100
    for with_skips, without, right in zip(ours, unskipped, exact, strict=True):
        assert (with_skips - without).norm() <= 0.1 * (without - right).norm()


def fill_padding(values, lengths, filler):
    """Return a copy of `values` (B,?,...) with `filler` after each length."""
    values = values.detach().clone()
    for row, length in zip(values, lengths, strict=True):
        row[length:] = filler
    return values.requires_grad_(values.is_floating_point())


@pytest.mark.parametrize("variant", VARIANTS)
def test_padding_has_no_effect(device, variant):
    problem = Problem.draw(SHAPES, device, torch.float32)
    frames, tokens = problem.frame_lengths, problem.target_lengths
    ranges = problem.ranges(3, variant)

    def results(filler, index_filler):
        filled = replace(
            problem,
            encoder_out=fill_padding(problem.encoder_out, frames, filler),
            predictor_out=fill_padding(problem.predictor_out, tokens + 1, filler),
            targets=fill_padding(problem.targets, tokens, index_filler),
        )
        am, lm, logits = map(leaf, (*filled.am_and_lm(), filled.logits()))
        bounds, labels = fill_padding(ranges, frames, index_filler), filled.transcripts
        step = filled.step(band=3, am_scale=0.1, variant=variant)
        simple, _ = simple_rnnt_loss(am, lm, *labels, lm_scale=0.2, am_scale=0.1, variant=variant)
        return [
            *with_gradients(step.simple + step.pruned, filled.leaves),
            *with_gradients(filled.fused(bounds, variant=variant), filled.leaves),
            *with_gradients(simple, [am, lm]),
            *with_gradients(rnnt_loss(logits, *labels, variant=variant), [logits]),
        ]

    assert_agree(results(torch.nan, -(10**12)), results(0.0, 1), 1e-6)


def test_a_nan_frame_spoils_its_own_utterance_alone(device):
    problem = Problem.draw(SHAPES, device, torch.float32)
    ranges = problem.ranges(3)
    clean = with_gradients(problem.fused(ranges), [problem.encoder_out])
    problem.encoder_out.data[1, 3, 0] = torch.nan
    spoiled = with_gradients(problem.fused(ranges), [problem.encoder_out])
    assert all(x[1].isnan().any() for x in spoiled)
    assert_agree([x[::2] for x in spoiled], [x[::2] for x in clean], 1e-6)
    step = problem.step(band=3)
    assert step.simple.isnan()
    assert step.pruned.isnan()


def test_a_token_masked_with_minus_infinity_is_left_out(device):
    problem = Problem.draw(SHAPES, device, torch.float32)
    logits = leaf(problem.logits())
    masked = torch.nn.functional.pad(logits, (0, 2), value=-torch.inf)
    ours, expected = (rnnt_loss(x, *problem.transcripts) for x in (masked, logits))
    assert_same_loss(ours, expected, [logits], 1e-5)


def test_strided_inputs_and_narrow_integers_give_the_same_results(device):
    problem = Problem.draw(SHAPES, device, torch.float32)
    ranges = problem.ranges(3)

    def strided(x):
        x = x if x.is_floating_point() else x.to(torch.int16)
        return torch.stack([x, x], -1).transpose(0, -2).contiguous().transpose(0, -2)[..., 0]

    def all_losses(lay_out):
        fields = {name: lay_out(x) for name, x in vars(problem).items() if torch.is_tensor(x)}
        laid = replace(problem, **fields)
        labels, step = laid.transcripts, laid.step(band=3)
        return (
            rnnt_loss(lay_out(problem.logits()), *labels)
            + simple_rnnt_loss(*map(lay_out, problem.am_and_lm()), *labels)[0]
            + pruned_rnnt_loss(lay_out(problem.logits(ranges)), lay_out(ranges), *labels)
            + laid.fused(lay_out(ranges))
            + (step.simple + step.pruned)
        )

    assert_same_loss(all_losses(strided), all_losses(torch.clone), problem.leaves, 1e-5)


def test_an_empty_batch_has_no_loss(device):
    problem = Problem.draw(SHAPES, device)
    empty = replace(problem, **{k: x[:0] for k, x in vars(problem).items() if torch.is_tensor(x)})
    step = empty.step()
    full = rnnt_loss(empty.logits(), *empty.transcripts, reduction="sum")
    simple, _ = simple_rnnt_loss(*empty.am_and_lm(), *empty.transcripts, reduction="sum")
    total = step.simple + step.pruned + full + simple
    assert not any(x.any() for x in with_gradients(total, problem.leaves))


def test_a_token_that_is_masked_everywhere_leaves_gradients_finite(device):
    am, lm = torch.randn(1, 4, 5), torch.randn(1, 3, 5)
    am[..., 4] = lm[..., 4] = -torch.inf
    am, lm = (x.to(device).requires_grad_() for x in (am, lm))
    labels = torch.tensor([[1, 2]], device=device), torch.tensor([4]), torch.tensor([2])
    simple_rnnt_loss(am, lm, *labels, am_scale=0.1)[0].backward()
    assert am.grad.isfinite().all()
    assert lm.grad.isfinite().all()
