"""A transducer's predictors: stateless, or an LSTM. Search and training use both alike.

A predictor's state is one tensor (..., S), so a search selects and reorders it as any other.
"""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mctrain.kernels.upload import upload
from mctrain.text import BLANK

NO_TOKEN = -1  # fills the context before the first blank, as deployed runtimes do
_FIRST_GAIN = 0.1  # of a new predictor's output, so that the audio leads at first


class Predictor(nn.Module, ABC):
    @abstractmethod
    def start(self, size: int) -> Tensor:
        """(size, S): the state before the first token."""

    @abstractmethod
    def advance(self, states: Tensor, tokens: Tensor) -> Tensor:
        """(..., S) and (...) -> (..., S): each state after its token."""

    @abstractmethod
    def forward(self, states: Tensor) -> Tensor:
        """(..., S) -> (..., J): what the joiner is given in each state."""

    @abstractmethod
    def along(self, targets: Tensor) -> Tensor:
        """(B, U) on any device -> (B, U+1, J): the output before each token, and after the last."""

    def advance_where(self, states: Tensor, tokens: Tensor, emits: Tensor) -> Tensor:
        """As `advance`, but a state stays as it is unless `emits` (...) is true for it."""
        return self.advance(states, tokens).where(emits[..., None], states)


class StatelessPredictor(Predictor):
    """A function of the last few tokens alone, which are its state."""

    def __init__(self, vocabulary: int, width: int, context: int) -> None:
        super().__init__()
        self.context = context
        self.embedding = nn.Embedding(vocabulary, width)
        self.mixing = nn.Parameter(torch.randn(context, width) / context**0.5)
        self.output = _output_layer(width)

    def start(self, size: int) -> Tensor:
        return self.contexts(self.mixing.new_zeros(size, 0, dtype=torch.int64))[:, 0]

    def advance(self, states: Tensor, tokens: Tensor) -> Tensor:
        return torch.cat([states[..., 1:], tokens[..., None]], dim=-1)

    def forward(self, states: Tensor) -> Tensor:
        embedded = self.embedding(states.clamp(min=0)) * (states != NO_TOKEN)[..., None]
        return self.output((embedded * self.mixing).sum(dim=-2).relu())

    def along(self, targets: Tensor) -> Tensor:
        return self(*upload(self.mixing.device, self.contexts(targets).contiguous()))

    def contexts(self, targets: Tensor) -> Tensor:
        """(B, U) -> (B, U+1, context): what comes before each token, and before the end."""
        history = F.pad(F.pad(targets, (1, 0), value=BLANK), (self.context - 1, 0), value=NO_TOKEN)
        return history.unfold(1, self.context, 1)


class LstmPredictor(Predictor):
    """An LSTM that starts from blank. Its state is its output, then each layer's h and c."""

    def __init__(self, vocabulary: int, width: int, layers: int) -> None:
        super().__init__()
        self.width, self.layers = width, layers
        self.embedding = nn.Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width, layers, batch_first=True)
        self.output = _output_layer(width)

    def start(self, size: int) -> Tensor:
        zeros = self.embedding.weight.new_zeros(1, (1 + 2 * self.layers) * self.width)
        return self.advance(zeros, zeros.new_full((1,), BLANK, dtype=torch.int64)).repeat(size, 1)

    def advance(self, states: Tensor, tokens: Tensor) -> Tensor:
        # Cell by cell: for one step, nn.LSTM spends more on repacking its weights than on the step.
        _, *memory = states.flatten(0, -2).split(self.width, dim=1)
        x, following = self.embedding(tokens.flatten()), []
        for layer, weights in enumerate(self.lstm.all_weights):
            x, cell = torch.lstm_cell(x, memory[2 * layer : 2 * layer + 2], *weights)
            following += [x, cell]
        return torch.cat([self.output(x), *following], dim=1).view(states.shape)

    def advance_where(self, states: Tensor, tokens: Tensor, emits: Tensor) -> Tensor:
        if not states.is_cpu:  # choosing rows would wait for the device
            return super().advance_where(states, tokens, emits)
        if not emits.any():
            return states
        return states.index_put((emits,), self.advance(states[emits], tokens[emits]))

    def forward(self, states: Tensor) -> Tensor:
        return states[..., : self.width]

    def along(self, targets: Tensor) -> Tensor:
        history = F.pad(targets, (1, 0), value=BLANK)
        embedded = self.embedding(*upload(self.embedding.weight.device, history))
        return self.output(self.lstm(embedded)[0])


def _output_layer(width: int) -> nn.Linear:
    layer = nn.Linear(width, width)
    with torch.no_grad():
        layer.weight *= _FIRST_GAIN
    return layer
