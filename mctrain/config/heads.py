"""The settings of a head and of its outputs. An output of weight 0 is not built."""

import math
from dataclasses import dataclass, field

from mctrain.errors import UserError, require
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
    context: int = 2  # the tokens that the predictor sees

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.width is None or self.width > 0, "width", "positive", self.width)
        require(self.context > 0, "context", "positive", self.context)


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
    text: TextRules = field(default_factory=TextRules)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    transducer: TransducerConfig = field(default_factory=TransducerConfig)
    ctc: CtcConfig = field(default_factory=CtcConfig)
    mmi: MmiConfig = field(default_factory=MmiConfig)
    timing: TimingConfig = field(default_factory=TimingConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.transducer.weight or self.ctc.weight or self.mmi.weight):
            raise UserError("transducer.weight is 0, so ctc.weight or mmi.weight must be above 0.")
