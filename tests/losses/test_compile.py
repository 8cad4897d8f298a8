"""The public losses inside `torch.compile`: one graph, and the values of the plain calls."""

import copy

import pytest
import torch

from mctrain import losses
from mctrain.graphs import Bigram, ctc_topology, total_scores
from tests.losses.problems import Problem, assert_agree, with_gradients

GRAPH = copy.deepcopy(ctc_topology("compact", 6))
DENOMINATOR = losses.Denominator("modified", Bigram.estimate([[1, 2], [1, 2, 2]], 6, 1))


def transducers(problem):
    labels, step = problem.transcripts, problem.step(band=3, am_scale=0.1)
    simple, occupancy = losses.simple_rnnt_loss(*problem.am_and_lm(), *labels, lm_scale=0.25)
    ranges = losses.prune_ranges(occupancy, *labels[1:], width=3)
    each = [
        simple,
        losses.rnnt_loss(problem.logits(), *labels, variant="constrained"),
        losses.pruned_rnnt_loss(problem.logits(ranges), ranges, *labels),
        problem.fused(ranges),
        step.utterance_pruned,
    ]
    sums = [step.simple, step.pruned, problem.fused(ranges, reduction="sum")]
    return torch.cat([*each, torch.stack(sums)])


def with_durations(problem):
    labels, logits, joiner = problem.transcripts, problem.logits(), problem.layers.joiner
    sides = problem.encoder_out, problem.predictor_out
    # The simple encoder's layer serves for the durations, so there is one for each token.
    tdt = {"duration_joiner": problem.layers.simple_encoder, "durations": tuple(range(6))}
    exact = losses.transducer_loss(*sides, *labels, joiner=problem.layers.simple_predictor)
    pruned = losses.transducer_loss(*sides, *labels, joiner=joiner, band=2, sigma=0.1, **tdt)
    whole = losses.tdt_loss(logits, logits[..., :3].sin(), *labels, durations=(0, 1, 2))
    return torch.cat([exact.losses, pruned.losses, whole, pruned.arcs[:, 0, 0, 0]])


def graphs(problem):
    labels, scores = problem.transcripts, problem.am_and_lm()[0].log_softmax(2)
    each = [losses.ctc_loss(scores, *labels, topology) for topology in ("standard", "eesen", GRAPH)]
    each += [total_scores(GRAPH, scores, labels[1], semiring) for semiring in ("log", "max")]
    return torch.cat([*each, losses.mmi_loss(scores, *labels, DENOMINATOR)])


@pytest.mark.parametrize("function", [transducers, with_durations, graphs])
def test_one_graph_serves_new_lengths_and_gives_the_plain_values(fast_device, function):
    compiled_graphs = []

    def backend(graph, inputs):
        compiled_graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    # Without `fullgraph`, which would allow more: a break shows as a second graph.
    compiled = torch.compile(function, backend=backend)
    for shapes in [(7, 3), (5, 2)], [(6, 1), (7, 3)]:
        problem = Problem.draw(shapes, fast_device)
        problem.layers.simple_predictor.bias = None
        ours, expected = (with_gradients(f(problem), problem.leaves) for f in (compiled, function))
        assert_agree(ours, expected)
    assert len(compiled_graphs) == 1


def test_the_steps_band_still_widens_and_prune_ranges_says_that_it_cannot():
    problem = Problem.draw([(2, 10), (5, 3)])
    ours = torch.compile(problem.step, backend="eager", fullgraph=True)(band=3)
    expected = problem.step(band=3)
    assert_agree([ours.pruned, ours.ranges], [expected.pruned, expected.ranges])
    with pytest.raises(ValueError, match="width must be at least 6"):
        torch.compile(problem.ranges, backend="eager", fullgraph=True)(3)
