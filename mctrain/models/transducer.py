"""A head's transducer output: a stateless predictor, a joiner, and the simple loss's layers."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mctrain.losses.recursion import VARIANTS
from mctrain.tensor_checks import check_choice
from mctrain.text import BLANK

NO_TOKEN = -1  # fills the context before the first blank, as deployed runtimes do
_BLANK_ODDS = 8
_FIRST_PREDICTOR_GAIN = 0.1  # the audio leads at first


@dataclass(frozen=True)
class TransducerSpec:
    width: int  # J
    context: int
    variant: str = "regular"  # of the loss that trains it

    def __post_init__(self) -> None:
        check_choice("variant", self.variant, VARIANTS)

    def build(self, encoder_width: int, vocabulary: int) -> "Transducer":
        return Transducer(encoder_width, vocabulary, self.width, self.context, self.variant)


class Predictor(nn.Module):
    """The stateless predictor: a function of the last few tokens alone."""

    def __init__(self, vocabulary: int, width: int, context: int) -> None:
        super().__init__()
        self.context = context
        self.embedding = nn.Embedding(vocabulary, width)
        self.mixing = nn.Parameter(torch.randn(context, width) / context**0.5)
        self.output = nn.Linear(width, width)

    def forward(self, contexts: Tensor) -> Tensor:
        """(..., context) token ids -> (..., J)"""
        embedded = self.embedding(contexts.clamp(min=0)) * (contexts != NO_TOKEN)[..., None]
        return self.output((embedded * self.mixing).sum(dim=-2).relu())

    def start(self, size: int) -> Tensor:
        """(size, context): what comes before the first token."""
        return self.contexts(self.mixing.new_zeros(size, 0, dtype=torch.int64))[:, 0]

    def contexts(self, targets: Tensor) -> Tensor:
        """(B, U) -> (B, U+1, context): what comes before each token, and before the end."""
        history = F.pad(F.pad(targets, (1, 0), value=BLANK), (self.context - 1, 0), value=NO_TOKEN)
        return history.unfold(1, self.context, 1)


class Transducer(nn.Module):
    def __init__(
        self, encoder_width: int, vocabulary: int, width: int, context: int, variant: str
    ) -> None:
        super().__init__()
        self.variant = variant
        self.encoder_projection = nn.Linear(encoder_width, width)
        self.predictor = Predictor(vocabulary, width, context)
        self.joiner = nn.Linear(width, vocabulary)
        self.simple_encoder = nn.Linear(width, vocabulary)
        self.simple_predictor = nn.Linear(width, vocabulary)
        lean_to_blank(self.joiner)
        lean_to_blank(self.simple_predictor)
        with torch.no_grad():
            self.predictor.output.weight *= _FIRST_PREDICTOR_GAIN

    def join(self, encoder_out: Tensor, predictor_out: Tensor) -> Tensor:
        """(..., J) and (..., J) -> (..., V) logits. Training has this fused into the loss."""
        return self.joiner(torch.tanh(encoder_out + predictor_out))


@torch.no_grad()
def lean_to_blank(logits: nn.Linear) -> None:
    """Most frames are blank. Unless a new layer knows that, the encoder first learns to say it
    with a constant output, and then takes long to attend to the audio again."""
    logits.bias[BLANK] = math.log(_BLANK_ODDS * logits.out_features)
