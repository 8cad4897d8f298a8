"""Several heads in one call give what each gives alone."""

from dataclasses import replace

import pytest
import torch

from mctrain import kernels
from mctrain.losses import PrunedLossConfig, pruned_loss_steps
from tests.losses.problems import Problem, assert_agree, assert_same_loss


def four_heads(device):
    """The first three can share a pass, though their T, U and V differ."""
    heads = [
        Problem.draw([(4, 2), (6, 4)], device, vocabulary=6),
        Problem.draw([(3, 1)], device, vocabulary=19),
        Problem.draw([(5, 3), (2, 0), (7, 3)], device, vocabulary=4),
        Problem.draw([(2, 7), (3, 1)], device, hidden=5),  # and its band has to widen
    ]
    heads[1].layers.joiner.bias = None
    heads[2] = replace(heads[2], targets=heads[2].targets.cpu())
    return heads


@pytest.mark.parametrize("group_elements", [800, 2**20])
def test_each_head_gets_its_own_losses_and_gradients(device, group_elements, monkeypatch):
    monkeypatch.setattr(kernels.kernels_for(device), "GROUP_ELEMENTS", group_elements)
    heads, config = four_heads(device), PrunedLossConfig(band=3, lm_scale=0.2)
    steps = pruned_loss_steps([head.inputs for head in heads], config, keep_arcs=True)
    assert [step.ranges.shape for step in steps] == [(2, 6, 3), (1, 3, 2), (3, 7, 3), (2, 3, 5)]
    ours, expected = [], []
    for head, step in zip(heads, steps, strict=True):
        scores = head.logits().log_softmax(3)
        simple = head.enumerated(head.smoothed_scores(0.2, 0))
        pruned = head.enumerated(scores, step.ranges)
        assert_agree([step.utterance_simple, step.utterance_pruned], [simple, pruned])
        assert not step.utterance_pruned.requires_grad
        assert torch.equal(step.ranges, head.ranges(3, lm_scale=0.2))
        frames, width = head.frame_lengths[0], min(step.width, head.target_lengths[0] + 1)
        blanks = scores[0, :, :, 0].gather(1, step.ranges[0])
        assert_agree([step.arcs[0, 0, :frames, :width]], [blanks[:frames, :width]])
        ours += [step.simple, step.pruned]
        expected += [simple.sum(), pruned.sum()]
    leaves = [leaf for head in heads for leaf in head.leaves]
    assert_same_loss(torch.stack(ours), torch.stack(expected), leaves)


def test_a_head_that_is_left_out_of_the_sum_gets_no_gradient_and_spoils_no_other(device):
    first, second = four_heads(device)[:2]
    second.encoder_out.data[0, 0] = torch.nan
    total = pruned_loss_steps([first.inputs, second.inputs], PrunedLossConfig())[0].pruned
    total *= 2
    total.backward()
    assert all(leaf.grad is None for leaf in second.leaves)
    expected = torch.autograd.grad(2 * first.step().pruned, first.leaves)
    assert_agree([leaf.grad for leaf in first.leaves], expected)
