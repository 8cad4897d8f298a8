import numpy as np
import pytest
import torch
from torch.nn import functional

from mctrain.graphs import TOPOLOGIES, Bigram, Graph, compose, ctc_topology, total_scores
from mctrain.losses import Denominator, ctc_loss, mmi_loss
from tests.graphs.enumeration import path_scores, paths
from tests.losses.problems import with_gradients

TARGETS = torch.tensor([[2, 2, 1], [1, 9, 9], [9, 9, 9], [2, 1, 2]])
TRANSCRIPTS = TARGETS, torch.tensor([4, 3, 2, 4]), torch.tensor([3, 1, 0, 3])


def enumerated(graph, scores, frames, tokens=None):
    listed = [path for path in paths(graph, int(frames)) if tokens is None or path[1] == tokens]
    return path_scores(listed, scores).logsumexp(0)


def rows(scores):
    return [(s, f, tuple(t[:n].tolist())) for s, t, f, n in zip(scores, *TRANSCRIPTS, strict=True)]


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_ctc_is_minus_the_total_of_the_transcripts_paths(fast_device, name):
    scores, graph = torch.randn(4, 4, 3, dtype=torch.float64), ctc_topology(name, 3)
    expected = -torch.stack([enumerated(graph, *row) for row in rows(scores)])
    for topology in (name, graph):
        torch.testing.assert_close(
            ctc_loss(scores.to(fast_device), *TRANSCRIPTS, topology).cpu(), expected
        )


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_mmi_is_the_transcripts_share_of_the_denominator(fast_device, name):
    denominator = Denominator(name, Bigram.estimate([[1, 2], [1, 2, 2]], 3, 2))
    scores, graph = torch.randn(4, 4, 3, dtype=torch.float64), denominator.trellis.graph
    expected = [0.7 * enumerated(graph, *row[:2]) - enumerated(graph, *row) for row in rows(scores)]
    scores = scores.to(fast_device).requires_grad_()
    losses = mmi_loss(scores, *TRANSCRIPTS, denominator, 0.7)
    torch.testing.assert_close(losses.cpu(), torch.stack(expected))
    possible = [0, 1, 3]  # eesen has no path for an empty transcript
    assert torch.autograd.gradcheck(
        lambda x: mmi_loss(x, *TRANSCRIPTS, denominator)[possible], scores, nondet_tol=1e-9
    )


def test_a_graph_for_each_row_works_on_every_kernel(device):
    scores, graph = torch.randn(4, 4, 3).log_softmax(-1), ctc_topology("standard", 3)
    expected = functional.ctc_loss(
        scores.transpose(0, 1), TARGETS % 3, *TRANSCRIPTS[1:], reduction="none"
    )
    torch.testing.assert_close(ctc_loss(scores.to(device), *TRANSCRIPTS, graph).cpu(), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("spread", [1, 30])
def test_standard_is_pytorchs_ctc_on_long_sharp_inputs(fast_device, dtype, spread):
    scores = (spread * torch.randn(3, 500, 40)).log_softmax(-1).to(dtype)
    transcripts = (
        torch.randint(1, 40, (3, 100)),
        torch.tensor([300, 500, 130]),
        torch.tensor([7, 100, 100]),
    )
    ours, theirs = (
        scores.to(fast_device, copy=True).requires_grad_(),
        scores.double().requires_grad_(),
    )
    losses = ctc_loss(ours, *transcripts)
    expected = functional.ctc_loss(theirs.transpose(0, 1), *transcripts, reduction="none")
    (losses.sum() + expected.sum().to(fast_device)).backward()
    torch.testing.assert_close(losses.cpu().double(), expected, rtol=1e-6, atol=0)
    # PyTorch returns the gradient by the logits, which has the probabilities added.
    inside = (torch.arange(500) < transcripts[1][:, None])[..., None]
    tolerance = max(torch.finfo(dtype).eps, 2e-5 * spread)
    torch.testing.assert_close(
        ours.grad.cpu().double(), theirs.grad - theirs.exp() * inside, atol=tolerance, rtol=0
    )


def test_an_impossible_transcript_is_infinite_and_harms_no_other(fast_device):
    scores = torch.randn(2, 4, 6, device=fast_device, requires_grad=True)
    transcripts = torch.full((2, 3), 5), torch.tensor([4, 4]), torch.tensor([3, 2])
    denominator = Denominator("standard", Bigram.estimate([], 6, 1))
    for losses in (ctc_loss(scores, *transcripts), mmi_loss(scores, *transcripts, denominator)):
        [gradient] = torch.autograd.grad(losses.sum(), scores)
        assert losses.isposinf().tolist() == [True, False]
        assert (gradient[0] == 0).all()
        assert gradient[1].abs().sum() > 0


def test_the_topologys_own_total_keeps_an_ambiguous_loss_above_zero():
    scores, lengths = (30 * torch.eye(2)[[1, 1, 1]][None]).log_softmax(-1), torch.tensor([3])
    loss = ctc_loss(scores, torch.tensor([[1, 1]]), lengths, torch.tensor([2]), "compact")
    total = total_scores(ctc_topology("compact", 2), scores, lengths)
    assert (loss.item(), (loss + total).item()) == pytest.approx((-np.log(2), np.log(2)))


def test_the_numerator_is_the_denominator_restricted_to_the_transcript():
    denominator = Denominator("eesen", Bigram.estimate([[1, 2], [1, 2, 2]], 3, 1))
    chains = Graph.chains(TARGETS.numpy(), TRANSCRIPTS[2].numpy())
    scores = torch.randn(4, 4, 3, generator=torch.Generator().manual_seed(0))
    expected = total_scores(compose(denominator.trellis.graph, chains), scores, TRANSCRIPTS[1])
    torch.testing.assert_close(-mmi_loss(scores, *TRANSCRIPTS, denominator, 0), expected)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"targets": TARGETS + 1}, r"targets\[0, 0\]"),
        ({"targets": TARGETS - 1}, r"targets\[0, 2\]"),
        ({"target_lengths": torch.tensor([4, 0, 0, 0])}, "target_lengths"),
        ({"frame_lengths": torch.tensor([5, 1, 1, 1])}, "frame_lengths"),
        ({"log_probs": torch.zeros(4, 4)}, "log_probs"),
        ({"topology": "tiny"}, "topology"),
        ({"reduction": "mean"}, "reduction"),
    ],
)
def test_a_wrong_argument_is_named(change, name):
    names = "log_probs", "targets", "frame_lengths", "target_lengths"
    with pytest.raises(ValueError, match=f"^{name}"):
        ctc_loss(**dict(zip(names, (torch.zeros(4, 4, 3), *TRANSCRIPTS), strict=True)) | change)


def test_standard_kernels_match_the_graph_on_scores_that_do_not_sum_to_one(device):
    """Few tokens, so that many repeat. Some rows have no path, no frame or no token."""
    frames, tokens = torch.tensor([9, 0, 0, 3, 4, 12, 1]), torch.tensor([4, 0, 1, 0, 4, 6, 1])
    transcripts = torch.randint(1, 3, (7, 6)), frames, tokens
    scores = 4 * torch.randn(7, 12, 4, dtype=torch.float64)
    scores[torch.arange(12) >= frames[:, None]] = torch.nan
    scores[0, 2, 1] = scores[5, :, 3] = -torch.inf
    scores = scores.to(device).requires_grad_()
    ours, expected = (
        with_gradients(ctc_loss(scores, *transcripts, topology), [scores])
        for topology in ("standard", ctc_topology("standard", 4))
    )
    assert 0 < expected[0].isinf().sum() < 4
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(ctc_loss(scores.detach(), *transcripts), expected[0])
