from dataclasses import replace

import numpy as np
import pytest
import torch

from mctrain import kernels
from mctrain.graphs import (
    EPSILON,
    TOPOLOGIES,
    Bigram,
    Graph,
    best_paths,
    ctc_topology,
    occupancies,
    total_scores,
)
from mctrain.kernels import reference
from mctrain.losses import Denominator
from tests.graphs.enumeration import path_scores, paths, random_graph
from tests.kernels.backends import programs_at_once

LENGTHS = torch.tensor([2, 4, 0, 3])


def check_against_enumeration(graph, device):
    scores = torch.randn(4, 4, 3, dtype=torch.float64)
    scores[0, 2:] = torch.nan
    ours, theirs = scores.to(device, copy=True).requires_grad_(), scores.requires_grad_()
    listed = [paths(graph, length) for length in LENGTHS.tolist()]
    each = [path_scores(*pair) for pair in zip(listed, theirs, strict=True)]
    for semiring, reduce in [("log", torch.logsumexp), ("max", torch.amax)]:
        totals = total_scores(graph, ours, LENGTHS, semiring)
        expected = torch.stack([reduce(row, 0) for row in each])
        torch.testing.assert_close(totals.cpu(), expected)
        if expected.requires_grad:
            [wanted] = torch.autograd.grad(
                expected[expected.isfinite()].sum(), theirs, retain_graph=True
            )
            torch.testing.assert_close(
                torch.autograd.grad(totals.sum(), ours)[0].cpu(), wanted.nan_to_num()
            )
    for path, candidates, row in zip(best_paths(graph, ours, LENGTHS), listed, each, strict=True):
        best = [
            c[:2] for c, score in zip(candidates, row, strict=False) if score >= row.max() - 1e-9
        ]
        assert (path.units, path.tokens) in (best or [((), ())])


@pytest.mark.parametrize("name", ["eesen", "standard"])
def test_topologies_sum_as_their_paths_do(device, name):
    check_against_enumeration(ctc_topology(name, 3), device)


@pytest.mark.parametrize("seed", [1, 3])
def test_any_graph_sums_as_its_paths_do(device, seed):
    check_against_enumeration(random_graph(seed), device)


def test_many_graphs_sum_as_their_paths_do(fast_device):
    for graph in [*map(random_graph, range(60)), *(ctc_topology(name, 3) for name in TOPOLOGIES)]:
        check_against_enumeration(graph, fast_device)


def test_ties_go_the_same_way_on_every_kernel(device, monkeypatch):
    flat = replace(random_graph(2, arcs=60), score=np.zeros(61))
    scores, lengths = torch.randint(2, (2, 5, 3)).float(), torch.tensor([4, 5])
    graphs = [flat, ctc_topology("compact", 3)]
    ours = [best_paths(graph, scores.to(device), lengths) for graph in graphs]
    monkeypatch.setattr(kernels, "kernels_for", lambda device: reference)
    assert ours == [best_paths(graph, scores, lengths) for graph in graphs]


@pytest.mark.parametrize("name", ["standard", "modified", "eesen", "compact"])
def test_frames_that_read_both_ways_decode_as_one_token(name):
    scores = 9 * torch.eye(3)[[0, 1, 1, 1, 0, 1, 2, 2]][None]
    [path] = best_paths(ctc_topology(name, 3), scores, torch.tensor([8]))
    assert (path.tokens, path.token_frames) == ((1, 1, 2), (1, 5, 6))


@pytest.mark.parametrize("spread", [1, 30, 300])
def test_a_shared_graph_is_exact_at_any_range_and_in_any_order(fast_device, monkeypatch, spread):
    texts = np.random.default_rng(0).integers(1, 12, (20, 6)).tolist()
    denominator = Denominator("compact", Bigram.estimate(texts, 12, 2)).trellis
    chain = Graph.chains(np.array(texts[:1]), np.array([6]))
    scores, lengths = spread * torch.randn(19, 12, 12), torch.randint(5, 13, (19,))
    lengths[::2] = 6

    def run(graph, scores):
        totals = total_scores(graph, scores.requires_grad_(), lengths)
        return totals.cpu().float(), torch.autograd.grad(totals.sum(), scores)[0].cpu().float()

    ours = [run(graph, scores.to(fast_device, copy=True)) for graph in (denominator, chain)]
    monkeypatch.setattr(kernels, "kernels_for", lambda device: reference)
    expected = [run(graph, scores.double()) for graph in (denominator, chain)]
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=2e-6 * spread)


def test_nan_stays_in_its_own_row(device):
    scores = torch.randn(2, 3, 3)
    scores[0, 1, 1] = torch.nan
    graph, lengths = ctc_topology("standard", 3), torch.tensor([3, 3])
    totals = total_scores(graph, scores.to(device), lengths).cpu()
    torch.testing.assert_close(totals, scores.logsumexp(2).sum(1), equal_nan=True)
    spoilt, clean = best_paths(graph, scores.to(device), lengths)
    assert np.isnan(spoilt.score)
    assert (spoilt.units, clean.units) == ((), tuple(scores[1].argmax(1).tolist()))


def test_a_level_may_span_several_tiles(device):
    scores, lengths = torch.randn(1, 2, 300), torch.tensor([2])
    graph = ctc_topology("minimal", 300)
    for semiring, reduce in [("log", torch.logsumexp), ("max", torch.amax)]:
        ours, theirs = (scores.to(d, copy=True).requires_grad_() for d in (device, "cpu"))
        total, expected = total_scores(graph, ours, lengths, semiring), reduce(theirs, 2).sum(1)
        (total.cpu() + expected).backward()
        torch.testing.assert_close((total.cpu(), ours.grad.cpu()), (expected, theirs.grad))


def test_arguments_that_do_not_fit_are_named():
    graph, scores = ctc_topology("minimal", 4), torch.zeros(2, 3, 4)
    for arguments, name in [
        ((graph, scores[..., :3], torch.tensor([3, 3])), "reads unit 3"),
        ((graph, scores, torch.tensor([3, 4])), "frame_lengths"),
        ((Graph.chains(np.ones((3, 1)), np.ones(3, int)), scores, torch.tensor([3, 3])), "graph"),
    ]:
        with pytest.raises(ValueError, match=name):
            total_scores(*arguments)


def skewed_graph():
    """Its nodes have from 1 to 100 edges, so it has tiles of every width, and three levels."""
    rng = np.random.default_rng(0)
    ends = [np.minimum(rng.geometric(0.12, 900) - 1, 39) for _ in range(2)]
    units = ends[1] % 5 * (np.arange(900) > 4)
    reading = *ends, units, units, rng.normal(size=900) - 3
    return Graph.from_groups(np.zeros(40), reading, (np.arange(20, 40), 0, EPSILON, 0, -1.0))


@pytest.mark.parametrize("deterministic", [False, True])
def test_programs_that_share_an_utterance_may_run_in_any_order(
    kernel_device, deterministic, monkeypatch
):
    scores, lengths = torch.randn(2, 3, 5, dtype=torch.float64), torch.tensor([3, 2])
    graph = skewed_graph()
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: deterministic)
    with programs_at_once():
        ours = occupancies(graph, scores.to(kernel_device), lengths).cpu()
        best = best_paths(graph, scores.to(kernel_device), lengths)
    monkeypatch.setattr(kernels, "kernels_for", lambda device: reference)
    torch.testing.assert_close(ours, occupancies(graph, scores, lengths))
    assert best == best_paths(graph, scores, lengths)


def test_gradients_repeat_to_the_bit_when_asked(fast_device, monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    scores, graph = torch.randn(8, 200, 5, device=fast_device), skewed_graph()
    first, second = (occupancies(graph, scores, torch.full((8,), 200)) for _ in range(2))
    assert torch.equal(first, second)
    torch.testing.assert_close(first.sum(2).cpu(), torch.ones(8, 200), rtol=0, atol=1e-4)
