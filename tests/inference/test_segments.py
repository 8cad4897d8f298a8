from itertools import pairwise

import pytest
import torch

from mctrain.features.frontend import Frontend
from mctrain.inference.segments import split_at_pauses


@pytest.mark.parametrize("has_pauses", [False, True])
@pytest.mark.parametrize("block", [37, 6000])
def test_pieces_own_each_frame_once_and_overlap_unless_they_part_in_a_pause(has_pauses, block):
    features = torch.randn(5003, 80, generator=torch.Generator().manual_seed(0))
    is_pause = (torch.arange(5003) % 300 > 250) & has_pauses
    features[is_pause] -= 9
    segments = list(split_at_pauses(features.split(block), Frontend(), 4))
    assert (segments[0].own_start, segments[-1].own_stop) == (0, None)
    assert segments[-1].start + len(segments[-1].inputs) == 5003
    for first, second in pairwise(segments):
        assert first.inputs.equal(features[first.start :][: len(first.inputs)])
        assert first.own_start < first.own_stop == second.own_start <= first.own_start + 400
        assert is_pause[first.own_stop] == has_pauses
        assert first.start + len(first.inputs) - second.start == (0 if has_pauses else 192)
