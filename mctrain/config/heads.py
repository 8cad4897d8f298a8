"""The settings of a head and of its outputs. An output of weight 0 is not built."""

import inspect
import math
from dataclasses import dataclass, field
from typing import Any

from mctrain.errors import UserError, require, suggest
from mctrain.models.objective import OBJECTIVES
from mctrain.models.transducer import ACTIVATIONS, MAX_SYMBOLS, TransducerSpec, check_durations
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import TokenizerConfig


@dataclass(frozen=True)
class _Weighted:
    weight: float = 1.0  # of its loss

    def __post_init__(self) -> None:
        require(0 <= self.weight < math.inf, "weight", "0 or more", self.weight)


@dataclass(frozen=True)
class TransducerConfig(_Weighted):
    width: int | None = None  # of the predictor and the joiner. Default: the encoder's
    context: int = 2  # the tokens that a stateless predictor sees
    lstm_layers: int = 0  # of the predictor, which without any is stateless
    activation: str = "tanh"  # of the joiner
    durations: list[int] = field(default_factory=list)  # which make it a TDT

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.width is None or self.width > 0, "width", "positive", self.width)
        require(self.context > 0, "context", "positive", self.context)
        require(0 <= self.lstm_layers <= 16, "lstm_layers", "from 0 to 16", self.lstm_layers)
        is_known = self.activation in ACTIVATIONS
        require(is_known, "activation", " or ".join(ACTIVATIONS), self.activation)
        check_durations(self.durations)

    def spec(self, encoder_width: int, variant: str) -> TransducerSpec:
        width, durations = self.width or encoder_width, tuple(self.durations)
        max_symbols = MAX_SYMBOLS if 0 in durations else 1
        shape = self.lstm_layers, self.activation, durations
        return TransducerSpec(width, self.context, variant, *shape, max_symbols=max_symbols)


@dataclass(frozen=True)
class CtcConfig(_Weighted):
    weight: float = 0.0
    topology: str = "standard"  # a name, or a file of k2 or OpenFst text


@dataclass(frozen=True)
class MmiConfig(CtcConfig):
    topology: str = "compact"
    min_count: int = 2  # bigrams seen less often back off
    denominator_scale: float = 1.0
    warmup_steps: int = 500  # of CTC
    max_gigabytes: float = 4.0  # a denominator that needs more is refused

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("min_count", "denominator_scale", "warmup_steps", "max_gigabytes"):
            require(0 <= getattr(self, name) < math.inf, name, "0 or more", getattr(self, name))


@dataclass(frozen=True)
class TimingConfig(_Weighted):
    weight: float = 0.1


@dataclass(frozen=True)
class HeadConfig(_Weighted):
    copy_of: str | None = None  # the head of `init_from` that a new head starts as a copy of
    text: TextRules = field(default_factory=TextRules)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    transducer: TransducerConfig = field(default_factory=TransducerConfig)
    ctc: CtcConfig = field(default_factory=CtcConfig)
    mmi: MmiConfig = field(default_factory=MmiConfig)
    timing: TimingConfig = field(default_factory=TimingConfig)
    objectives: dict[str, dict[str, Any]] = field(default_factory=dict)  # of plug-ins

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.transducer.weight or self.ctc.weight or self.mmi.weight):
            raise UserError("transducer.weight is 0, so ctc.weight or mmi.weight must be above 0.")
        for name, settings in self.objectives.items():
            _check_objective(name, settings)

    def objective_weight(self, name: str) -> float:
        return self.objectives.get(name, {"weight": 0}).get("weight", 1.0)

    def objective_settings(self) -> dict[str, dict[str, Any]]:
        """What each plug-in's objective of a weight above 0 is built with."""
        return {
            name: {key: value for key, value in settings.items() if key != "weight"}
            for name, settings in self.objectives.items()
            if self.objective_weight(name)
        }


def _check_objective(name: str, settings: dict[str, Any]) -> None:
    try:
        parameters = list(inspect.signature(OBJECTIVES[name]).parameters.values())[2:]
    except UserError as error:
        raise UserError(f"objectives.{name}: {error}") from error
    known = ["weight", *(parameter.name for parameter in parameters)]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        for key in settings.keys() - known:
            raise UserError(f"objectives.{name}.{key} is no setting. {suggest(key, known)}")
    for parameter in parameters:
        is_optional = parameter.default is not parameter.empty
        if not (
            is_optional or parameter.kind is parameter.VAR_KEYWORD or parameter.name in settings
        ):
            raise UserError(f"objectives.{name}.{parameter.name} is missing.")
    weight = settings.get("weight", 1)
    is_valid = isinstance(weight, int | float) and 0 <= weight < math.inf
    require(is_valid, f"objectives.{name}.weight", "0 or more", weight)
