import pytest
import torch

from mctrain.errors import UserError
from mctrain.models.transducer import TransducerSpec


@pytest.mark.parametrize("lstm_layers", [0, 1, 2])
def test_a_predictor_gives_token_by_token_what_it_gives_for_a_whole_transcript(lstm_layers):
    torch.manual_seed(0)
    predictor = TransducerSpec(8, 2, lstm_layers=lstm_layers).build(4, 11).predictor
    targets = torch.randint(1, 11, (6, 5))
    whole, states = predictor.along(targets), predictor.start(6).unflatten(0, (2, 3))
    for position in range(6):
        torch.testing.assert_close(predictor(states).flatten(0, 1), whole[:, position])
        states = predictor.advance(states, targets[:, position % 5].view(2, 3))


@pytest.mark.parametrize("durations", [(0,), (0, 2), (1, 0), (1, 1), (-1, 1), (1, 99)])
def test_durations_that_cannot_cross_every_utterance_are_refused(durations):
    with pytest.raises(UserError, match="durations"):
        TransducerSpec(8, 2, durations=durations)
