"""A head's transducer output: a predictor, a joiner, and for TDT the durations' logits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mctrain.errors import require
from mctrain.losses import JoinerLosses, transducer_loss
from mctrain.losses.cells import ACTIVATIONS
from mctrain.losses.recursion import VARIANTS
from mctrain.models.predictors import LstmPredictor, Predictor, StatelessPredictor
from mctrain.tensor_checks import check_choice
from mctrain.text import BLANK

MAX_SYMBOLS = 10  # on one frame, where a token may take no time
_BLANK_ODDS = 8
_MAX_DURATION = 32


@dataclass(frozen=True)
class TransducerSpec:
    width: int  # J
    context: int  # of a stateless predictor
    variant: str = "regular"  # of the loss that trains it
    lstm_layers: int = 0  # of the predictor, which without any is stateless
    activation: str = "tanh"  # of the joiner
    durations: tuple[int, ...] = ()  # the frames that an arc of a TDT may move on by
    has_simple: bool = True  # the simple loss's layers, which a pretrained head lacks
    max_symbols: int = 1  # that greedy search may emit on one frame

    def __post_init__(self) -> None:
        check_choice("variant", self.variant, VARIANTS)
        check_choice("activation", self.activation, tuple(ACTIVATIONS))
        check_durations(self.durations)

    def build(self, encoder_width: int, vocabulary: int) -> "Transducer":
        return Transducer(encoder_width, vocabulary, self)


def check_durations(durations: Sequence[int]) -> None:
    """Without 1, some numbers of frames could not be crossed."""
    is_valid = list(durations) == sorted({*durations, 1}) and durations[0] >= 0
    rule = f"rising, from 0 to {_MAX_DURATION}, and include 1, as in [0,1,2,3,4]"
    require(
        not durations or (is_valid and durations[-1] <= _MAX_DURATION),
        "durations",
        rule,
        list(durations),
    )


class Transducer(nn.Module):
    predictor: Predictor

    def __init__(self, encoder_width: int, vocabulary: int, spec: TransducerSpec) -> None:
        super().__init__()
        self.spec, self.durations = spec, spec.durations
        self.variant = "regular" if spec.durations else spec.variant  # a TDT has its own rules
        width = spec.width
        self.encoder_projection = nn.Linear(encoder_width, width)
        if spec.lstm_layers:
            self.predictor = LstmPredictor(vocabulary, width, spec.lstm_layers)
        else:
            self.predictor = StatelessPredictor(vocabulary, width, spec.context)
        self.joiner = nn.Linear(width, vocabulary)
        lean_to_blank(self.joiner)
        if spec.has_simple:
            self.simple_encoder = nn.Linear(width, vocabulary)
            self.simple_predictor = nn.Linear(width, vocabulary)
            lean_to_blank(self.simple_predictor)
        if spec.durations:
            self.duration_joiner = nn.Linear(width, len(spec.durations))

    def hidden(self, encoder_out: Tensor, predictor_out: Tensor) -> Tensor:
        """(..., J) and (..., J) -> (..., J): the input of `joiner` and `duration_joiner`."""
        return ACTIVATIONS[self.spec.activation].apply(encoder_out + predictor_out)

    def join(self, encoder_out: Tensor, predictor_out: Tensor) -> Tensor:
        """(..., J) and (..., J) -> (..., V) logits. Training has this fused into the loss."""
        return self.joiner(self.hidden(encoder_out, predictor_out))

    def losses(
        self, encoder_out: Tensor, predictor_out: Tensor, *transcripts: Tensor, **options: Any
    ) -> JoinerLosses:
        """`transducer_loss` of this joiner, which is also given `transcripts` and `options`."""
        return transducer_loss(
            encoder_out,
            predictor_out,
            *transcripts,
            joiner=self.joiner,
            activation=self.spec.activation,
            duration_joiner=self.duration_joiner if self.durations else None,
            durations=self.durations,
            **options,
        )


@torch.no_grad()
def lean_to_blank(logits: nn.Linear) -> None:
    """Most frames are blank. Unless a new layer knows that, the encoder first learns to say it
    with a constant output, and then takes long to attend to the audio again."""
    logits.bias[BLANK] = math.log(_BLANK_ODDS * logits.out_features)
