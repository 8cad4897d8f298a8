"""The pruning bounds always leave a path, and follow the occupancies."""

import pytest
import torch

from mctrain.losses import Occupancy, prune_ranges, rnnt_loss
from tests.losses.problems import VARIANTS, Problem, assert_same_loss


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("seed", range(15))
def test_ranges_hold_a_path_whatever_the_occupancies(fast_device, variant, seed):
    torch.manual_seed(seed)
    frames, tokens = torch.randint(1, 25, (6,)), torch.randint(0, 25, (6,))
    tokens = tokens if variant == "regular" else tokens.minimum(frames)
    problem = Problem.draw(torch.stack([frames, tokens], 1).tolist(), fast_device)
    noise = torch.rand(2, 6, max(frames), max(tokens) + 1, device=fast_device) ** 8
    ranges = prune_ranges(Occupancy(*noise, variant), frames, tokens, width=2 + seed % 4)

    steps = ranges[..., 0].diff()
    assert (ranges[:, 0, 0] == 0).all()
    assert ((steps >= 0) & (steps < (ranges.shape[2] if variant == "regular" else 2))).all()
    assert ranges.max() <= max(tokens)
    pruned = problem.fused(ranges, variant=variant)
    assert pruned.isfinite().all()
    assert (
        pruned >= rnnt_loss(problem.logits(), *problem.transcripts, variant=variant) - 1e-9
    ).all()


def test_ranges_contain_a_certain_path(device):
    after_frame = torch.tensor([0, 0, 2, 3, 3, 5, 6, 8])
    before_frame = torch.cat([torch.tensor([0]), after_frame[:-1]])
    u = torch.arange(9)
    blank = u == after_frame[:, None]
    symbol = (u >= before_frame[:, None]) & (u < after_frame[:, None])
    occupancy = Occupancy(*(x[None].to(device, torch.float32) for x in (blank, symbol)))
    ranges = prune_ranges(occupancy, torch.tensor([8]), torch.tensor([8]), width=3)[0].cpu()
    assert (ranges[:, 0] <= before_frame).all()
    assert (ranges[:, -1] >= after_frame).all()


def test_band_widens_for_more_tokens_than_its_frames_can_cross(device):
    problem = Problem.draw([(2, 10), (5, 3)], device)
    ranges = problem.step(band=3).ranges
    assert ranges.shape[2] == 6
    expected = problem.enumerated(problem.logits().log_softmax(3), ranges)
    assert expected.isfinite().all()
    assert_same_loss(problem.fused(ranges), expected, problem.leaves)


@pytest.mark.parametrize(
    "shapes", [[(3, 0)], [(1, 0)], [(4, 1)], [(3, 0), (4, 1), (5, 4)]], ids=str
)
def test_transcripts_shorter_than_the_band_get_the_unpruned_loss(device, shapes):
    problem = Problem.draw(shapes, device)
    step = problem.step(band=5)
    full = problem.enumerated(problem.logits().log_softmax(3))
    simple = problem.enumerated(problem.smoothed_scores(0.25, 0))
    assert_same_loss(step.pruned, full.sum(), problem.leaves)
    assert_same_loss(step.simple, simple.sum(), problem.leaves)
