"""What the losses ask of a GPU: few launches, little memory, and no wait."""

from dataclasses import replace

import pytest
import torch

from mctrain.graphs import TOPOLOGIES, Bigram, ctc_topology, total_scores
from mctrain.losses import Denominator, PrunedLossConfig, ctc_loss, mmi_loss, pruned_loss_steps
from tests.kernels.backends import needs_cuda
from tests.losses.problems import Problem

pytest.importorskip("triton")
from tests.kernels.counting import counting


def head(utterances=28, vocabulary=500, device="meta"):
    """10,000 frames of LibriSpeech by default, with the transcripts on the host."""
    names = "simple_encoder", "simple_predictor", "joiner"
    with torch.device(device):
        sides = [torch.randn(utterances, n, 512).requires_grad_() for n in (357, 81)]
        layers = {name: torch.nn.Linear(512, vocabulary) for name in names}
    targets = torch.randint(1, vocabulary, (utterances, 80))
    lengths = torch.tensor([[357], [80]]).repeat(1, utterances)
    return Problem(*sides, targets, *lengths, torch.nn.ModuleDict(layers))


def counted_step(heads):
    ones = [torch.ones((), device="meta")] * (2 * len(heads))
    with counting(autocast=torch.bfloat16) as counts:
        steps = pruned_loss_steps([x.inputs for x in heads], PrunedLossConfig())
        torch.autograd.backward([x for step in steps for x in (step.simple, step.pruned)], ones)
    assert not counts.waits
    return counts


@pytest.mark.parametrize(("utterances", "vocabulary"), [(28, 500), (28, 4000), (280, 500)])
def test_a_step_takes_50_launches_at_any_usual_size(utterances, vocabulary):
    assert len(counted_step([head(utterances, vocabulary)]).launches) <= 50


def test_targets_on_the_device_keep_a_step_within_60_launches():
    problem = head()
    assert len(counted_step([replace(problem, targets=problem.targets.to("meta"))]).launches) <= 60


def test_a_default_device_does_not_move_what_belongs_on_the_host():
    problem = head()
    with torch.device("meta"):
        assert len(counted_step([problem]).launches) <= 50


def test_further_heads_add_only_their_own_layers_and_rows():
    launches = counted_step([head(4, 100 + 50 * h) for h in range(8)]).launches
    assert launches.count("_forward") == 2
    assert len(launches) <= 50 + 7 * 17


def test_a_steps_memory_stops_growing_with_its_logits():
    """Ten times the logits of the first batch would be 4 GB in bf16."""
    assert counted_step([head(28, 4000)]).peak_bytes < 700e6
    assert counted_step([head(280, 4000)]).peak_bytes < 1500e6


def test_standard_ctc_takes_a_handful_of_launches():
    problem, ones = head(), torch.ones(28, device="meta")
    scores = torch.empty(28, 357, 500, device="meta", requires_grad=True)
    with counting() as counts:
        ctc_loss(scores, *problem.transcripts).backward(ones)
    assert len(counts.launches) <= 7
    assert not counts.waits


def every_loss(problem):
    bigram = Bigram.estimate([[1, 2, 3], [1, 2]], 20, 1)
    (am, _), labels = problem.am_and_lm(), problem.transcripts
    step = problem.step(variant="constrained", am_scale=0.1, delay_penalty=0.1)
    losses = [step.utterance_simple + step.simple + step.pruned, problem.fused(problem.ranges(5))]
    losses += [ctc_loss(am, *labels, name) for name in TOPOLOGIES]
    losses.append(mmi_loss(am, *labels, Denominator("compact", bigram)))
    losses += [total_scores(ctc_topology("eesen", 20), am, labels[1], s) for s in ("log", "max")]
    sum(losses).sum().backward()


def test_no_loss_waits_for_the_device():
    problem = head(3, 20)
    with counting() as counts:
        every_loss(problem)
    assert not counts.waits


def test_the_counter_notices_waits():
    values = torch.empty(3, device="meta")
    with counting() as counts:
        values[torch.tensor([1])], torch.ones(2).to("meta"), values + 1
    assert len(counts.waits) == 2
    assert counts.launches[-1] == "add"


@pytest.mark.gpu
@needs_cuda
def test_no_loss_waits_for_a_real_device():
    problem = head(3, 20, "cuda")
    every_loss(problem)  # compiles the kernels
    torch.cuda.set_sync_debug_mode("error")
    try:
        every_loss(problem)
    finally:
        torch.cuda.set_sync_debug_mode("default")
