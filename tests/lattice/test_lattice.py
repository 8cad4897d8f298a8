import shutil
import subprocess

import pytest
import torch

from mctrain.lattice import ctc_paths, pruned_ranges_to_lattice, transducer_paths
from mctrain.losses import PrunedLossConfig, pruned_loss_step, pruned_rnnt_loss
from tests.losses.problems import VARIANTS, Problem, assert_same_loss

SHAPES = [(6, 4), (4, 1), (5, 0), (1, 2), (3, 5)]


def k2_arcs(ranges, frame_lengths, targets, vocabulary):
    """(source, destination, label, arc_map), one state at a time, from k2's description."""
    arcs, (_, padded, width) = [], ranges.shape
    for b, frames in enumerate(frame_lengths.tolist()):
        for t, r in torch.cartesian_prod(torch.arange(frames), torch.arange(width)).tolist():
            state, u = t * width + r, int(ranges[b, t, r])
            first = (b * padded * width + state) * vocabulary
            if r < width - 1:
                arcs.append((state, state + 1, int(targets[b, u]), first + int(targets[b, u])))
            if t < frames - 1 and u >= (start := int(ranges[b, t + 1, 0])):
                arcs.append((state, (t + 1) * width + u - start, 0, first))
        arcs.append((frames * width - 1, frames * width, -1, -1))
    return arcs


def paths_of(lattice, b, state=0):
    leaving = ((lattice.utterance == b) & (lattice.source == state)).nonzero()[:, 0].tolist()
    for arc in leaving:
        rest = [[]] if lattice.label[arc] == -1 else paths_of(lattice, b, lattice.destination[arc])
        yield from ([arc, *path] for path in rest)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("width", [2, 3, 5])
def test_arcs_are_k2s_and_autograd_tracks_their_scores(fast_device, dtype, width):
    problem = Problem.draw(SHAPES)
    ranges = problem.ranges(width)
    logits = problem.logits(ranges).detach().to(fast_device, dtype).requires_grad_()
    lattice = pruned_ranges_to_lattice(ranges, problem.frame_lengths, problem.targets, logits)
    columns = lattice.source, lattice.destination, lattice.label, lattice.arc_map
    expected = k2_arcs(ranges, problem.frame_lengths, problem.targets, 6)
    assert list(zip(*(column.tolist() for column in columns), strict=True)) == expected
    scored = lattice.arc_map >= 0
    assert lattice.score.tolist() == logits.flatten()[lattice.arc_map].where(scored, 0).tolist()
    assert ranges.to(fast_device)[
        lattice.utterance, lattice.frame, lattice.source % ranges.shape[2]
    ].equal(lattice.position)
    lattice.score.sum().backward()
    assert logits.grad.flatten().nonzero()[:, 0].tolist() == sorted(
        lattice.arc_map[scored].tolist()
    )


@pytest.mark.parametrize("with_lengths", [False, True])
def test_totals_posteriors_and_best_paths_are_those_of_all_paths(device, with_lengths):
    problem = Problem.draw(SHAPES, device)
    ranges, (targets, frames, tokens) = problem.ranges(3), problem.transcripts
    logits = problem.logits(ranges)
    lattice = pruned_ranges_to_lattice(
        ranges, frames, targets, logits, tokens if with_lengths else None
    )
    sums, peaks = [], []
    for b, best in enumerate(lattice.best_paths()):
        paths = list(paths_of(lattice, b))
        scores = torch.stack([lattice.score[path].sum() for path in paths])
        sums.append(scores.logsumexp(0))
        peaks.append(scores.max())
        assert best.tolist() == paths[scores.argmax()]
    assert_same_loss(lattice.totals(), torch.stack(sums), [logits])
    assert_same_loss(lattice.totals("max"), torch.stack(peaks), [logits])
    torch.testing.assert_close(
        lattice.arc_posteriors(), torch.autograd.grad(sum(sums), lattice.score)[0]
    )


@pytest.mark.parametrize("width", [2, 5])
def test_with_log_probabilities_and_lengths_the_total_is_minus_the_loss(fast_device, width):
    problem = Problem.draw([(30, 12), (9, 1), (5, 0), (20, 20)], fast_device)
    ranges, (targets, frames, tokens) = problem.ranges(width), problem.transcripts
    logits = problem.logits(ranges)
    lattice = pruned_ranges_to_lattice(ranges, frames, targets, logits.log_softmax(3), tokens)
    assert_same_loss(
        -lattice.totals(), pruned_rnnt_loss(logits, ranges, *problem.transcripts), [logits]
    )


def test_ranges_that_fall_are_refused():
    ranges = torch.tensor([[[1, 2], [0, 1]]])
    with pytest.raises(ValueError, match="never fall"):
        pruned_ranges_to_lattice(
            ranges, torch.tensor([2]), torch.ones(1, 2).long(), torch.zeros(1, 2, 2, 3)
        )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_each_arc():
    problem = Problem.draw([(4, 3)])
    ranges = problem.ranges(3)
    lattice = pruned_ranges_to_lattice(
        ranges, problem.frame_lengths, problem.targets, problem.logits(ranges)
    )
    drawn = subprocess.run(
        ["dot", "-Tsvg"], input=lattice.to_dot(), capture_output=True, text=True, check=True
    )
    assert drawn.stdout.count('class="edge"') == len(lattice.source) - 1


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_training_steps_paths_are_the_best_inside_its_band(device, variant):
    problem = Problem.draw([(6, 4), (4, 1), (5, 0), (5, 3)], device)
    inputs = problem.encoder_out, problem.predictor_out, *problem.transcripts
    config = PrunedLossConfig(band=3, variant=variant)
    step = pruned_loss_step(*inputs, **problem.layers, config=config, keep_arcs=True)
    paths = transducer_paths(step.arcs, step.ranges, *problem.transcripts[1:], variant)
    scores = problem.logits().log_softmax(3).detach()
    sharp = (1e4 * scores).requires_grad_()  # whose sum over paths is its best path's
    best = -problem.enumerated(sharp, step.ranges, variant)
    [taken] = torch.autograd.grad(best.sum(), sharp)
    [shares] = torch.autograd.grad(
        -problem.enumerated(scores.requires_grad_(), step.ranges, variant).sum(), scores
    )
    for b, path in enumerate(paths):
        cells = taken[b, ..., 1:] > 0.5
        assert path.frames.tolist() == cells.nonzero()[:, 0].tolist()
        assert path.score == pytest.approx(best[b].item() / 1e4, abs=1e-6)
        assert path.log_probs == pytest.approx(scores[b, ..., 1:][cells].tolist())
        assert path.posteriors == pytest.approx(shares[b, ..., 1:][cells].tolist())
        assert path.worst_step == pytest.approx(scores[b][taken[b] > 0.5].min().item())


def test_ctc_paths_are_torchaudios(fast_device):
    functional = pytest.importorskip("torchaudio.functional")
    log_probs, targets = torch.randn(4, 30, 5).log_softmax(2), torch.randint(1, 5, (4, 8))
    frames, tokens = torch.tensor([30, 19, 7, 3]), torch.tensor([8, 6, 1, 4])
    *paths, impossible = ctc_paths(log_probs.to(fast_device), targets, frames, tokens)
    assert impossible is None
    for b, path in enumerate(paths):
        units, scores = functional.forced_align(
            log_probs[b, None, : frames[b]], targets[b, None, : tokens[b]]
        )
        spans = functional.merge_tokens(units[0], scores[0])
        assert list(zip(path.frames, path.last_frames + 1, strict=True)) == [
            (s.start, s.end) for s in spans
        ]
        assert path.log_probs == pytest.approx(
            [scores[0, s.start : s.end].max().item() for s in spans]
        )
        assert (path.score, path.worst_step) == pytest.approx(
            (scores.sum().item(), scores.min().item())
        )
