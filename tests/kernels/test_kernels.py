"""Each compiled kernel against the reference, on shapes that straddle its tiles."""

import subprocess
import sys
from inspect import signature
from pathlib import Path

import numba
import pytest
import torch

from mctrain import kernels
from mctrain.kernels import reference
from mctrain.kernels.cpu.projection import rounded_rows
from mctrain.kernels.cpu.vector_math import exp, tanh
from tests.losses.problems import assert_agree, leaf


def both(name, device, *arguments):
    """Return a kernel's results, and those of the reference in float64."""
    ours = [x.to(device) if torch.is_tensor(x) else x for x in arguments]
    wide = [x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in arguments]
    return getattr(kernels.kernels_for(device), name)(*ours), getattr(reference, name)(*wide)


def test_kernels_have_the_references_signatures(kernel_device):
    module = kernels.kernels_for(kernel_device)
    assert module.__all__ == reference.__all__
    for name in filter(str.islower, reference.__all__):
        ours, expected = (signature(getattr(x, name)).parameters for x in (module, reference))
        assert [(x.name, x.default) for x in ours.values()] == [
            (x.name, x.default) for x in expected.values()
        ]


@pytest.mark.parametrize("takes_frame", [False, True])
@pytest.mark.parametrize(("width", "best_only"), [(4, False), (41, False), (4, True), (41, True)])
def test_recursion(kernel_device, takes_frame, width, best_only):
    frames, tokens = torch.tensor([45, 20, 1]), torch.tensor([40, 7, 0])
    starts = (torch.arange(45) * tokens[:, None] // frames[:, None] - width // 2).clamp(min=0)
    starts *= width == 4
    scores = 5 * torch.randn(2, 3, 45, width)
    scores = scores.round() if best_only else scores  # so that there are ties
    ours, expected = both(
        "forward_backward",
        kernel_device,
        *scores,
        starts,
        frames,
        tokens,
        41,
        takes_frame,
        best_only,
    )
    assert expected[0].isfinite().all()
    assert_agree(ours, expected, 1e-5)


@pytest.mark.parametrize("takes_frame", [False, True])
@pytest.mark.parametrize("width", [1, 2, 4])
@pytest.mark.parametrize("best_only", [False, True])
def test_recursion_on_erratic_bands_with_missing_arcs(fast_device, takes_frame, width, best_only):
    size = 2000
    frames, tokens = torch.randint(1, 7, (size,)), torch.randint(0, 6, (size,))
    starts = torch.randint(-1, 3, (size, 6)).cumsum(1).sub(1).clamp(0, 5)
    scores = 30 * torch.randn(2, size, 6, width, dtype=torch.float64)
    scores[torch.rand(scores.shape) < 0.05] = -torch.inf
    lattice = *scores, starts, frames, tokens, 6, takes_frame, best_only
    ours, expected = both("forward_backward", fast_device, *lattice)
    assert 20 < expected[0].isfinite().sum() < size - 20
    torch.testing.assert_close([x.cpu() for x in ours], list(expected), rtol=0, atol=1e-10)


@pytest.mark.parametrize(("frames", "positions"), [(70, 7), (3, 1100)])
@pytest.mark.parametrize("max_step", [1, 2, 2000])
def test_band_starts(kernel_device, frames, positions, max_step):
    # Eighths add up exactly, so ties are real, and must go to the first window.
    blank, symbol = torch.randint(0, 40, (2, 3, frames, positions)) / 8
    blank[0, 1, -1] = 50
    lengths = torch.tensor([frames, frames - 1, 1]), torch.tensor([positions - 1, 4, 0])
    ours, expected = both("band_starts", kernel_device, blank, symbol, *lengths, 3, max_step)
    assert torch.equal(ours.cpu(), expected)


def test_band_cells(kernel_device):
    frames, tokens = torch.tensor([200, 1, 7, 3]), torch.tensor([9, 0, 1, 5])
    starts, labels = torch.randint(10, (4, 200)), torch.randint(50, (4, 10))
    count = int((frames * (tokens + 1).clamp(max=3)).sum())
    ours, expected = both("band_cells", kernel_device, starts, labels, frames, tokens, 3, count)
    assert torch.equal(ours.cpu(), expected)


@pytest.mark.parametrize(("cells", "vocabulary"), [(1, 1), (70, 33), (5, 2100)])
def test_arc_scores_and_their_gradients(kernel_device, cells, vocabulary):
    logits, labels = 10 * torch.randn(cells, vocabulary), torch.randint(vocabulary, (cells,))
    logits[1::4], labels[1::4] = torch.nan, -1
    scores, expected = both("arc_scores", kernel_device, logits, labels)
    assert_agree(scores, expected, 1e-6)
    weights, chosen = torch.rand(2, cells), torch.randperm(cells)[1:]
    ours, expected = both(
        "logit_gradients", kernel_device, logits, labels, scores[2].cpu(), *weights, None, chosen
    )
    assert_agree([ours], [expected], 1e-5)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(("cells", "size"), [(70, 5), (9, 1100)])
def test_joiner_and_its_gradients(kernel_device, cells, size, deterministic, monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: deterministic)
    module = kernels.kernels_for(kernel_device)
    encoder, predictor = map(leaf, 3 * torch.randn(2, 6, size, device=kernel_device))
    frames, positions = torch.randint(6, (2, cells), device=kernel_device)
    expected = torch.tanh(encoder[frames] + predictor[positions])
    upstream, grads = torch.randn_like(expected), torch.zeros(2, 6, size, device=kernel_device)
    hidden = module.joiner_hidden(encoder, predictor, frames, positions)
    module.joiner_hidden_backward(upstream, hidden, frames, positions, *grads)
    expected_grads = torch.autograd.grad(expected, [encoder, predictor], upstream)
    assert_agree([hidden, *grads], [expected, *expected_grads], 1e-6)


@pytest.mark.parametrize("spread", [1, 25])
def test_simple_joiner_and_its_gradients(kernel_device, spread):
    """At the larger spread, some cells' products underflow and others' do not."""
    am, lm = spread * torch.randn(2, 19, 140), spread * torch.randn(2, 35, 140)
    lengths, labels = (torch.tensor([19, 3]), torch.tensor([35, 2])), torch.randint(140, (2, 35))
    weights = torch.rand(2, 2, 19, 35)
    am[1, 3:] = lm[1, 2:] = torch.nan
    weights[:, 1, 3:] = weights[:, 1, :, 2:] = 0
    ours, expected = both("SimpleJoiner", kernel_device, am, lm, labels, *lengths, 0.7, 0.2)
    lost = (ours.inverses[0] == 0).float().mean()
    assert (0.02 < lost < 0.98) if spread > 1 else lost == 0
    assert_agree(
        [ours.blank, ours.symbol, *ours.gradients(*weights.to(kernel_device), torch.float32)],
        [expected.blank, expected.symbol, *expected.gradients(*weights.double(), torch.float64)],
        1e-5,
    )


@pytest.mark.parametrize("count", [1, 64, 700])
def test_projections_sum_their_gradients_over_calls(fast_device, count):
    layer, idle = (torch.nn.Linear(9, size, device=fast_device) for size in (7, 5))
    rows = leaf(torch.randn(2, count, 9, device=fast_device))
    expected = layer(rows)
    upstream = torch.randn_like(expected)
    expected_grads = torch.autograd.grad(expected, [rows, *layer.parameters()], upstream)
    layers, shares = [tuple(x.parameters()) for x in (idle, layer)], [[(1, slice(0, count))]] * 2
    projections = kernels.kernels_for(fast_device).Projections(layers, torch.float32)
    with torch.no_grad():
        logits = torch.stack(list(map(projections, rows, shares)))
        upstream = torch.nn.functional.pad(upstream, (0, logits.shape[2] - 7))
        rows_grad = torch.stack(list(map(projections.backward, rows, upstream, shares)))
    weights, biases = projections.gradients()
    assert (logits[..., 7:] == -torch.inf).all()
    assert not weights[0].any()
    ours = [logits[..., :7], rows_grad, weights[1, :7], biases[1, :7]]
    assert_agree(ours, [expected, *expected_grads], 1e-5)


def test_products_meet_few_shapes_and_little_padding():
    assert len({rounded_rows(count) for count in range(4097)}) <= 33
    assert all(count <= rounded_rows(count) <= 1.125 * count for count in range(512, 9000))


@pytest.fixture
def huge_logits(tmp_path):
    """Return a function from a device to more than 2**31 logits, of which the last row is set."""

    def on(device):
        shape = (2**20 + 1, 2048)
        if device.type == "cuda":
            logits = torch.empty(shape, device=device)
        else:  # a sparse file takes neither memory nor disk
            logits = torch.from_file(str(tmp_path / "logits"), True, shape[0] * shape[1]).view(
                shape
            )
        logits[-1] = torch.randn(2048)
        labels = torch.full(shape[:1], -1, device=device)
        labels[-1] = 7
        return logits, labels

    yield on
    (tmp_path / "logits").unlink(missing_ok=True)


def test_arc_scores_reach_past_32_bit_offsets(fast_device, huge_logits):
    logits, labels = huge_logits(fast_device)
    scores = kernels.kernels_for(fast_device).arc_scores(logits, labels)
    assert_agree([scores[:2, -1]], [logits[-1].log_softmax(0)[[0, 7]]], 1e-6)


def test_logit_gradients_reach_past_32_bit_offsets(kernel_device, huge_logits):
    logits, labels = huge_logits(kernel_device)
    ones, last = logits.new_ones(len(logits)), labels.new_tensor([len(logits) - 1])
    columns = labels, ones * logits[-1].logsumexp(0), ones, ones
    ours = kernels.kernels_for(kernel_device).logit_gradients(logits, *columns, None, last)
    expected = reference.logit_gradients(logits[last], *(x[last] for x in columns))
    assert_agree([ours], [expected], 1e-6)


def test_vectorised_exp_and_tanh_are_right_to_float32():
    def over(function, values):
        return torch.tensor(numba.njit(lambda row: [function(x) for x in row])(values.numpy()))

    x = torch.linspace(-43, 0, 100_001)
    assert ((over(exp, x) / x.double().exp() - 1).abs() <= 2e-7 * (1 - x)).all()
    assert ((over(tanh, x + 20) - (x + 20).double().tanh()).abs() <= 2e-7).all()
    assert over(exp, torch.tensor([-44, -1e30, -torch.inf])).tolist() == [0, 0, 0]


def test_kernels_keep_to_torchs_thread_count_and_agree_at_each():
    script = """
import os
os.environ["NUMBA_NUM_THREADS"] = "2"
import numba, torch
from tests.losses.problems import Problem, assert_agree, with_gradients
problem, results = Problem.draw([(40, 9), (30, 12)], dtype=torch.float32, hidden=600), []
for threads in 1, 2, 3:
    torch.set_num_threads(threads)
    step = problem.step(band=13)
    results.append(with_gradients(step.simple + step.pruned, problem.leaves))
    assert (torch.get_num_threads(), numba.get_num_threads()) == (threads, min(threads, 2))
    assert_agree(results[-1], results[0], 1e-5)
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


def test_a_half_precision_layer_sums_its_gradient_past_the_range_of_fp16():
    layer = reference.Projections([(torch.ones(16, 2), None)], torch.float16)
    rows, grad = torch.full((9000, 2), 8.0).half(), torch.ones(9000, 16).half()
    layer.backward(rows, grad, [(0, slice(0, 9000))])
    assert (layer.gradients()[0] == 72_000).all()
